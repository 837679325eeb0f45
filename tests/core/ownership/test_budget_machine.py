"""Random programs of reservations, waiters and limits, checked against sums over a plain model."""

import asyncio
import contextvars
from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import allocdom as ad

picks, sizes = st.integers(0, 1000), st.sampled_from([1, 100, 250, 400, 700, 1200])


@dataclass(eq=False)
class Node:
    domain: ad.Domain
    parent: "Node | None"
    limit: int
    is_open: bool = False
    held: list = field(default_factory=list)
    children: list = field(default_factory=list)

    def lineage(self):
        return [self, *(self.parent.lineage() if self.parent else [])]

    def in_use(self):
        return sum(each.nbytes for each in self.held) + sum(child.in_use() for child in self.children)

    def committed(self):
        claims = (child.limit if child.is_open else child.committed() for child in self.children)
        return sum(each.nbytes for each in self.held) + sum(claims)

    def drawn_on(self):
        """The nodes whose limits a request here has to fit: up to the first open reservation."""
        return [self] if self.is_open or not self.parent else [self, *self.parent.drawn_on()]

    def fits(self, nbytes):
        return all(node.committed() + nbytes <= node.limit for node in self.drawn_on())


@dataclass(eq=False)
class Request:
    parent: Node
    size: int
    task: asyncio.Task = None
    node: Node = None


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.root = Node(ad.Domain(limit=1000), None, 1000)
        self.nodes, self.requests, self.was_lowered = [self.root], [], False
        for limit in (600, 2000):
            self.add_node(self.root.domain.child(limit=limit), self.root, limit)

    def add_node(self, domain, parent, limit):
        self.nodes.append(node := Node(domain, parent, limit))
        parent.children.append(node)
        return node

    def waiters(self):
        return [request for request in self.requests if request.node is None]

    async def hold(self, request):
        try:
            async with request.parent.domain.reservation(request.size) as domain:
                earlier = self.waiters()[: self.waiters().index(request)]
                assert not any(other.parent is request.parent for other in earlier), "it overtook a waiter"
                request.node = self.add_node(domain, request.parent, request.size)
                request.node.is_open = True
                await asyncio.Event().wait()
        except ad.OutOfMemoryError as error:
            assert not error.retryable
        finally:
            self.requests.remove(request)
            if request.node:
                request.node.is_open = False

    def run_tasks(self):
        async def idle():
            for _ in range(6 + 4 * len(self.waiters())):
                await asyncio.sleep(0)

        tasks = [request.task for request in self.requests]
        self.loop.run_until_complete(idle())
        assert not any(task.exception() for task in tasks if task.done() and not task.cancelled())

    @rule(pick=picks, size=sizes)
    def reserve(self, pick, size):
        self.requests.append(request := Request(self.nodes[pick % len(self.nodes)], size))
        request.task = self.loop.create_task(self.hold(request), context=contextvars.Context())
        self.run_tasks()

    @precondition(lambda self: self.requests)
    @rule(pick=picks)
    def leave_or_cancel(self, pick):
        self.requests[pick % len(self.requests)].task.cancel()
        self.run_tasks()

    @rule(pick=picks, size=sizes, take=st.sampled_from([ad.Domain.allocate, ad.Domain.charge]))
    def allocate(self, pick, size, take):
        node = self.nodes[pick % len(self.nodes)]
        if node.fits(size):
            node.held.append(take(node.domain, size))
        else:
            with pytest.raises(ad.OutOfMemoryError):
                take(node.domain, size)

    @rule(pick=picks)
    def drop(self, pick):
        self.nodes[pick % len(self.nodes)].held[-1:] = []
        self.run_tasks()

    @rule(pick=st.integers(0, 2), limit=st.sampled_from([300, 1000, 1500]))
    def set_limit(self, pick, limit):
        self.was_lowered |= limit < self.nodes[pick].committed()
        self.nodes[pick].domain.limit = self.nodes[pick].limit = limit
        self.run_tasks()

    @invariant()
    def the_books_balance_and_no_limit_is_passed(self):
        for node in self.nodes:
            stats = node.domain.stats()
            assert (stats.in_use, stats.in_use + stats.set_aside) == (node.in_use(), node.committed())
            assert stats.waiting == sum(node in request.parent.lineage() for request in self.waiters())
            assert self.was_lowered or node.committed() <= node.limit

    @invariant()
    def whoever_is_admitted_can_use_all_of_its_size(self):
        for node in self.nodes:
            if node.is_open:
                node.domain.charge(node.limit - node.committed()).close()
                node.domain.allocate(node.limit - node.committed()).free()

    @invariant()
    def the_oldest_waiter_waits_only_for_lack_of_room(self):
        for oldest in self.waiters()[:1]:
            assert not oldest.parent.fits(oldest.size)

    def teardown(self):
        for request in self.requests:
            request.task.cancel()
        self.run_tasks()
        self.loop.close()
        for node in self.nodes:
            node.held.clear()
        stats = self.root.domain.stats()
        assert (stats.in_use, stats.set_aside, stats.waiting) == (0, 0, 0)


TestMachine = Machine.TestCase

"""Random programs, checked against a model that keeps a set of element numbers for every view."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import allocdom as ad

LIMIT = 12 << 20
picks = st.integers(0, 1000)


@dataclass(eq=False)
class Block:
    values: np.ndarray
    nbytes: int
    freed: bool = False


@dataclass(eq=False)
class Use:
    """A view, a guard, an export, a kept array or queued work, with the elements that it covers."""

    block: Block
    numbers: np.ndarray
    real: object
    writes: bool = False
    extra: object = None

    def meets(self, other):
        return self.block is other.block and np.intersect1d(self.numbers, other.numbers).size > 0

    @property
    def values(self):
        return self.block.values[self.numbers]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = ad.Domain(limit=LIMIT)
        self.domains = [self.root, self.root.child()]
        self.stream = ad.testing.ManualStream()
        self.views, self.guards, self.exports, self.kept, self.queue = [], [], [], [], []
        self.counter = 0

    def blocks_in_use(self):
        usable = {use.block for use in self.views if not use.block.freed}
        return usable | {use.block for use in self.guards + self.exports + self.kept + self.queue}

    def expect(self, view, writes, conflicts):
        if view.block.freed:
            return pytest.raises(ad.FreedError)
        errors = tuple(
            error for error, uses in conflicts if any(use.meets(view) and (writes or use.writes) for use in uses)
        )
        return pytest.raises(errors) if errors else contextlib.nullcontext()

    def expect_on_host(self, view, writes):
        return self.expect(view, writes, [(ad.MappedError, self.guards), (ad.BusyError, self.queue)])

    def next_value(self):
        self.counter += 1
        return self.counter

    @rule(
        domain=st.integers(0, 1),
        padding=st.sampled_from([0, 3, 500, 40_000, 700_000]),
        alignment=st.sampled_from([64, 4096]),
    )
    def allocate(self, domain, padding, alignment):
        nbytes = 8 * (12 + padding)
        fits = sum(block.nbytes for block in self.blocks_in_use()) + nbytes <= LIMIT
        with contextlib.nullcontext() if fits else pytest.raises(ad.OutOfMemoryError):
            whole = self.domains[domain].empty(12 + padding, np.int64, alignment=alignment)
            assert whole.address % alignment == 0
            whole.fill(value := self.next_value())
            block = Block(np.full(12, value), nbytes)
            self.views.append(Use(block, np.arange(12).reshape(3, 4), whole[-12:].reshape(3, 4)))

    @precondition(lambda self: self.views)
    @rule(pick=picks, index=st.sampled_from([np.s_[1:], np.s_[:1], np.s_[:, :2], np.s_[:, 2:], np.s_[::-1]]))
    def view(self, pick, index):
        view = self.views[pick % len(self.views)]
        with self.expect(view, False, []):
            self.views.append(Use(view.block, view.numbers[index].T, view.real[index].T))

    @precondition(lambda self: self.views)
    @rule(pick=picks, writes=st.booleans())
    def enter_guard(self, pick, writes):
        view = self.views[pick % len(self.views)]
        guard = view.real.write() if writes else view.real.read()
        with self.expect_on_host(view, writes):
            array = guard.__enter__()
            self.guards.append(Use(view.block, view.numbers, array, writes, guard))
            if writes:
                array[...] = view.block.values[view.numbers] = self.next_value()

    @precondition(lambda self: self.guards)
    @rule(pick=picks, keep=st.booleans())
    def leave_guard(self, pick, keep):
        use = self.guards.pop(pick % len(self.guards))
        use.extra.__exit__(None, None, None)
        if keep:
            self.kept.append(use)

    @precondition(lambda self: self.views)
    @rule(pick=picks, writes=st.booleans())
    def export(self, pick, writes):
        view = self.views[pick % len(self.views)]
        with self.expect_on_host(view, writes):
            self.exports.append(Use(view.block, view.numbers, view.real.export(writes), writes))

    @precondition(lambda self: self.views)
    @rule(pick=picks, writes=st.booleans())
    def enqueue(self, pick, writes):
        view, value = self.views[pick % len(self.views)], self.next_value()
        with self.expect(view, writes, [(ad.MappedError, self.guards + self.exports)]):
            if writes:
                future = self.stream.submit(np.copyto, view.real, value, write=[view.real])
            else:
                future = self.stream.submit(np.array, view.real)
            self.queue.append(Use(view.block, view.numbers, future, writes, value))

    @precondition(lambda self: self.queue)
    @rule()
    def complete_one(self):
        work = self.queue.pop(0)
        assert self.stream.step()
        if work.writes:
            work.block.values[work.numbers] = work.extra
        else:
            np.testing.assert_array_equal(work.real.result(), work.values)

    @precondition(lambda self: self.views)
    @rule(pick=picks)
    def free(self, pick):
        view = self.views[pick % len(self.views)]
        guarded = any(use.block is view.block for use in self.guards)
        with pytest.raises(ad.MappedError) if guarded else contextlib.nullcontext():
            view.real.free()
            view.block.freed = True

    @rule(pick=picks, which=st.sampled_from(["views", "exports", "kept"]))
    def drop(self, pick, which):
        if uses := getattr(self, which):
            uses.pop(pick % len(uses)).real = None

    @rule()
    def trim(self):
        self.root.trim()

    @invariant()
    def memory_holds_what_the_model_says(self):
        for use in self.guards + self.exports + self.kept:
            np.testing.assert_array_equal(use.real, use.values)
        for view in self.views:
            assert view.real.busy == any(work.meets(view) for work in self.queue)

    @invariant()
    def the_books_balance(self):
        blocks = self.blocks_in_use()
        stats = self.root.stats()
        assert (stats.in_use, stats.live_allocations) == (sum(block.nbytes for block in blocks), len(blocks))
        if self.counter % 4 == 0:  # Checking empties the size cache, which must get its turn too.
            self.root.pool().check()

    def teardown(self):
        for use in self.guards:
            use.extra.__exit__(None, None, None)
        self.stream.complete()
        for use in self.views + self.guards + self.exports + self.kept:
            use.real = use.extra = None


TestMachine = Machine.TestCase

"""Fair waiting for accesses.

Those who wait for the same access to the same elements form a line. Each line has one hold in its allocation's tree,
which keeps later requests from overtaking it. Dropping a hold wakes only the first of each line that can then go on.
"""

import os

cimport cython
from libc.stdint cimport UINT64_MAX
from libc.string cimport memcpy

from allocdom._core.array.layout cimport same_elements
from allocdom._core.base.interval_tree cimport find_overlap
from allocdom._core.base.waiting cimport Event, RunningThread, first_waiter, running_thread, waiting
from allocdom._core.ownership.allocation cimport (
    EXPORT_READ, HOST_READ, HOST_WRITE, STREAM_READ, WAITING_TO_READ, WAITING_TO_WRITE, Access, settle,
)
from allocdom._core.ownership.holds cimport WAITERS, access_of, drop_hold, find_hold, take_hold, tell_waiters

# For each thread, who waits on it: the contexts of its tasks, or 0 for the thread itself.
cdef dict waiting_on_thread = {}
os.register_at_fork(after_in_child=waiting_on_thread.clear)


cdef Request new_request(Allocation* allocation, Layout* layout, int conflicts, bint is_awaited) noexcept:
    """A call with several operands looks at all of them again after a wait, and keeps its ticket for that."""
    cdef RunningThread* thread = running_thread()
    cdef PyObject* task = thread.context if is_awaited else <PyObject*>NULL
    cdef uint64_t ticket = waiting.served_ticket if waiting.served_thread == thread.thread_id else 0
    return Request(allocation, layout[0], conflicts, ticket if ticket else UINT64_MAX, thread.thread_id, task)


cdef bint is_left_by_fork(Hold* hold, void* unused) noexcept:
    """Whether whoever could drop it was left behind by a fork."""
    cdef Access access = access_of(hold)
    return hold.forks != waiting.forks and (
        access < HOST_READ or (access <= HOST_WRITE and hold.thread != waiting.survivor)
    )


cdef bint is_own(Hold* hold, void* context) noexcept:
    """Whether it cannot end while the request waits. A wait that is not awaited stops all of its thread's tasks."""
    cdef Request* request = <Request*>context
    cdef Access access = access_of(hold)
    if access >= STREAM_READ:
        return (<Event>hold.holder).needs_this_thread()
    return HOST_READ <= access <= HOST_WRITE and hold.thread == request.thread and request.task in (NULL, hold.context)


cdef bint is_hopeless(Hold* hold, void* request) noexcept:
    return EXPORT_READ <= access_of(hold) < STREAM_READ or is_own(hold, request)


cdef bint came_earlier(Hold* hold, void* request) noexcept:
    return (<Waiter>hold.holder).ticket < (<Request*>request).ticket


cdef Hold* find_obstacle(Request* request) noexcept:
    """A hold that conflicts with the request, or else a conflicting waiter that came earlier, or NULL."""
    cdef Hold* hold = find_hold(request.allocation, &request.layout, request.conflicts & ~WAITERS, NULL, NULL)
    if hold == NULL and waiting.lines:
        return find_hold(request.allocation, &request.layout, request.conflicts & WAITERS, came_earlier, request)
    return hold


cdef Hold* find_hopeless_obstacle(Request* request) noexcept:
    """One that waiting cannot remove: an export, or a hold of the requester's own."""
    return find_hold(request.allocation, &request.layout, request.conflicts & ~WAITERS, is_hopeless, request)


cdef bint is_own_node(Node* node, void* request) noexcept:
    return is_own(<Hold*>node, request)


cdef bint holder_is_waiting(Hold* hold, void* request) noexcept:
    cdef set waiters = waiting_on_thread.get(hold.thread) if access_of(hold) <= HOST_WRITE else None
    return is_own(hold, request) or (waiters is not None and (0 in waiters or <size_t>hold.context in waiters))


cdef bint may_overtake(Request* request, Hold* waiter) except -1:
    """Whether keeping behind an earlier waiter could deadlock, because that one may depend on the requester."""
    cdef Request* earlier = &(<Turn>waiter.holder).request
    if find_overlap(request.allocation.holds, 0, UINT64_MAX, is_own_node, request):
        return True
    return NULL != find_hold(
        earlier.allocation, &earlier.layout, earlier.conflicts & ~WAITERS, holder_is_waiting, request
    )


cdef bint is_line_for(Hold* hold, void* context) noexcept:
    cdef Request* request = <Request*>context
    return (
        hold.allocation == request.allocation and (<Turn>hold.holder).request.conflicts == request.conflicts
        and hold.forks == waiting.forks and same_elements(&hold.layout, &request.layout)
    )


@cython.final
@cython.no_gc
cdef class Line:
    """Its hold's `holder` is its first turn."""


cdef Waiter name_first(Line line):
    first = first_waiter(line.turns)
    line.hold.holder = <PyObject*>first
    return first


cdef Line line_for(Turn turn):
    cdef Request* request = &turn.request
    cdef Access band = WAITING_TO_WRITE if request.conflicts & 1 << HOST_READ else WAITING_TO_READ
    cdef Hold* hold = find_hold(request.allocation, &request.layout, 1 << band, is_line_for, request)
    if hold:
        return (<Turn>hold.holder).line
    cdef Line line = Line.__new__(Line)
    cdef Layout layout = request.layout  # The line may outlast the view that its first turn was for.
    layout.shape = <Py_ssize_t*>memcpy(line.dims, layout.shape, layout.ndim * sizeof(Py_ssize_t))
    layout.strides = <Py_ssize_t*>memcpy(&line.dims[MAX_DIMS], layout.strides, layout.ndim * sizeof(Py_ssize_t))
    take_hold(&line.hold, request.allocation, &layout, band, turn)
    waiting.lines += 1
    return line


cdef class Turn(Waiter):
    """A request's place in its line. Whoever makes one keeps the allocation's record alive."""

    cdef int join(self) except -1:
        if self.request.ticket == UINT64_MAX:
            self.take_ticket()
            self.request.ticket = self.ticket
        self.ticket = self.request.ticket
        if self.request.task == NULL and self.request.thread in waiting_on_thread:
            self.request.conflicts &= ~WAITERS  # It stops its thread's event loop, whose tasks may be ahead of it.
        waiting_on_thread.setdefault(self.request.thread, set()).add(<size_t>self.request.task)
        self.line = line_for(self)
        self.move_to(&self.line.turns)
        name_first(self.line)
        return 0

    cdef int leave(self) except -1:
        cdef Line line = self.line
        if line is None:
            return 0
        self.move_to(NULL)
        self.line = None
        if line.hold.allocation and line.turns:
            name_first(line).wake()  # It is for the first to look at streams.
            tell_waiters(&line.hold)
        elif line.hold.allocation:
            drop_hold(&line.hold)
            waiting.lines -= 1
        waiters = waiting_on_thread.get(self.request.thread, set())
        waiters.discard(<size_t>self.request.task)
        if not waiters:
            waiting_on_thread.pop(self.request.thread, None)
        settle(self.request.allocation)
        return 0

    cdef void reconsider(self) noexcept:
        """Behind a stream it wakes too, since some streams have to be asked whether their work has ended."""
        cdef Hold* hold = find_obstacle(&self.request)
        if hold == NULL or access_of(hold) > HOST_WRITE or self.request.allocation.buffers == 0:
            self.wake()

"""The access rules: which holds conflict, and what happens when they do."""

import sys

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport as_tuple, extent
from allocdom._core.base.interval_tree cimport Node, find_overlap
from allocdom._core.base.system cimport bookkeeping_lock, current_thread, precise_seconds
from allocdom._core.base.waiting cimport Event, running_thread, wait_in_thread, waiting
from allocdom._core.budgets.budget cimport trace_refusal
from allocdom._core.budgets.ledger cimport count_refusal
from allocdom._core.ownership.address_index cimport find_adopted
from allocdom._core.ownership.allocation cimport (
    BAND_SHIFT, EXPORT_READ, EXPORT_WRITE, HOST_READ, HOST_WRITE, NUMPY_OWNED, STREAM_READ, STREAM_WRITE,
    WAITING_TO_WRITE, AllocationVisitor, settle,
)
from allocdom._core.ownership.holds cimport WAITERS, Hold, access_of, debug_hooks, drop_hold, find_hold, place_of_hold
from allocdom._core.ownership.turns cimport (
    Request, find_hopeless_obstacle, find_obstacle, is_left_by_fork, is_own, may_overtake, new_request,
)
from allocdom._core.ownership.view cimport check_not_freed, describe, layout_of, owner_of

from allocdom._core.base.loading import load
from allocdom._core.ownership import failed_writes
from allocdom.errors import BusyError, MappedError, NotHostAccessibleError


cdef double FIRST_PAUSE = 0.0005, LONGEST_PAUSE = 0.01

cdef struct Newcomer:
    Allocation* allocation
    PyObject* marked  # a list: the id and the addresses of each overlapping allocation that has failed writes


cdef int conflicts_of(Access wanted) noexcept:
    """The access table. One stream's work never refuses another's: it is ordered after it."""
    if wanted == HOST_READ:
        return 1 << HOST_WRITE | 1 << STREAM_WRITE | 1 << WAITING_TO_WRITE
    if wanted == HOST_WRITE:
        return 1 << HOST_READ | 1 << HOST_WRITE | 1 << STREAM_READ | 1 << STREAM_WRITE | WAITERS
    if wanted == STREAM_READ:
        return 1 << HOST_WRITE | 1 << EXPORT_WRITE | 1 << WAITING_TO_WRITE
    return 1 << HOST_READ | 1 << HOST_WRITE | 1 << EXPORT_READ | 1 << EXPORT_WRITE | WAITERS


cdef object refusal(type error, View view, object role, Owner acting, str problem, dict facts):
    if acting is None:
        acting = owner_of(view)
    count_refusal(&acting.ledger)
    trace_refusal(acting, view.allocation.id, view.allocation.nbytes, error.__name__)
    return error(
        f"{describe(view, role)} {problem}", operand=role, allocation_id=view.allocation.id, domain=acting, **facts
    )


cdef int refuse_other_process(View view, object role, Owner acting) except -1:
    problem = "is held by another process. Pass wait=True to wait for it."
    raise refusal(MappedError, view, role, acting, problem, {"holder": "another process"})


cdef object busy_refusal(View view, Hold* hold, object role, Owner acting):
    cdef Event event = <Event>hold.holder
    holder, queued = event.stream_name(), place_of_hold(hold)
    verb = "written" if access_of(hold) == STREAM_WRITE else "read"
    advice = "Pass wait=True, or synchronize the stream."
    if event.needs_this_thread():
        advice = "This thread has to finish that work first."
    problem = f"is being {verb} by stream {holder!r}{queued and ', for work queued' + queued}. {advice}"
    return refusal(BusyError, view, role, acting, problem, {"holder": holder})


cdef object mapped_refusal(View view, Hold* hold, object role, Owner acting, bint can_wait):
    cdef Access access = access_of(hold)
    cdef bint is_local = hold.thread == current_thread()
    verb = "writing" if access & 1 else "reading"
    if 1 << access & WAITERS:
        problem = f"is promised for {verb} to a waiter that came first. Pass wait=True to queue behind it."
        return refusal(MappedError, view, role, acting, problem, {"holder": "a waiter"})
    holder, task = <str>hold.holder + place_of_hold(hold), None
    if access >= EXPORT_READ:
        advice = "Drop the exported array, memoryview or tensor first."
    else:
        if is_local and hold.context != running_thread().context and "asyncio" in sys.modules:
            context_id = <size_t>hold.context
            task = load("allocdom._core.base.doorbell").name_of_task(context_id)
        holder += f" in task {task!r}" if task else " on this thread" if is_local else " on another thread"
        if not can_wait or (is_local and not task):
            advice = "Leave that block first."
        else:
            advice = "Wait for it in `async with` and wait=True." if task else "Pass wait=True to wait for it."
    return refusal(MappedError, view, role, acting, f"is mapped for {verb} by {holder}. {advice}", {"holder": holder})


cdef int refuse_obstacle(View view, Hold* hold, object role, Owner acting) except -1:
    if access_of(hold) >= STREAM_READ:
        raise busy_refusal(view, hold, role, acting)
    raise mapped_refusal(view, hold, role, acting, True)


cdef Hold* standing_obstacle(View view, Request* request, object role) except? NULL:
    """What the request has to wait for, once those that have ended unseen or that it may overtake are left out."""
    cdef Hold* hold
    while True:
        check_not_freed(view, role)
        hold = find_obstacle(request)
        if hold == NULL:
            return NULL
        if is_left_by_fork(hold, NULL):
            drop_hold(hold)
        elif 1 << access_of(hold) & WAITERS and may_overtake(request, hold):
            request.conflicts &= ~WAITERS
        elif access_of(hold) < STREAM_READ:
            return hold
        else:
            event = <Event>hold.holder
            # Polling may run other code, which may drop the hold.
            if not event.poll() and find_obstacle(request) == hold:
                return hold


@cython.final
cdef class WaitForAccess(Turn):
    cdef View view
    cdef object role
    cdef Owner acting
    cdef double pause

    def __del__(self):
        self.give_up()  # Ctrl-C can land between the end of a task's wait and `use_turn`.

    cdef double attempt(self) except -1:
        cdef Hold* hold
        cdef double left
        with cython.critical_section(bookkeeping_lock):
            while True:
                hold = standing_obstacle(self.view, &self.request, self.role)
                if hold == NULL:
                    return 0
                left = self.deadline - precise_seconds()
                if left <= 0 or is_own(hold, &self.request) or EXPORT_READ <= access_of(hold) <= EXPORT_WRITE:
                    refuse_obstacle(self.view, hold, self.role, self.acting)
                if access_of(hold) < STREAM_READ or self.line.hold.holder != <PyObject*>self:
                    return self.next_sleep()
                if self.request.task:  # It must not block, so it asks the stream again and again.
                    self.pause = min(2 * self.pause, LONGEST_PAUSE)
                    return min(self.next_sleep(), self.pause)
                event = <Event>hold.holder
                event.pause(left)

    cdef void give_up(self) noexcept:
        with cython.critical_section(bookkeeping_lock):
            self.leave()


cdef Turn join_line(View view, Request* request, object role, Owner acting, double deadline):
    """None if the access is free now. Raises if it may not wait, or if waiting cannot help."""
    cdef Hold* hold = standing_obstacle(view, request, role)
    if hold == NULL:
        return None
    if deadline <= precise_seconds():
        refuse_obstacle(view, hold, role, acting)
    hold = find_hold(request.allocation, &request.layout, request.conflicts & WAITERS, NULL, NULL)
    if hold and may_overtake(request, hold):
        request.conflicts &= ~WAITERS
    hold = find_hopeless_obstacle(request)
    if hold and not is_left_by_fork(hold, NULL):
        refuse_obstacle(view, hold, role, acting)
    cdef WaitForAccess turn = WaitForAccess.__new__(WaitForAccess)
    turn.view, turn.request, turn.role, turn.acting = view, request[0], role, acting
    turn.deadline, turn.pause = deadline, FIRST_PAUSE
    turn.join()
    return turn


cdef int use_turn(Turn turn) except -1:
    """Leaves the line, but stays ahead of the later waiters until this thread takes its holds."""
    turn.leave()
    waiting.served_thread, waiting.served_ticket = current_thread(), turn.ticket
    return 0


cdef Turn queue_task(View view, Access wanted, double deadline):
    """For `async with`: None if the access is free now, or else a turn to wait for and to pass to `use_turn`."""
    cdef Layout layout = layout_of(view)
    cdef Request request = new_request(view.allocation, &layout, conflicts_of(wanted), True)
    return join_line(view, &request, None, None, deadline)


cdef bint meet_obstacle(View view, Layout* layout, int accesses, object role, Owner acting, double deadline) except -1:
    if deadline == 0 and accesses & 1 << EXPORT_WRITE:
        accesses &= ~WAITERS  # Stream work that cannot wait is not refused for a waiter's sake.
    cdef Request request = new_request(view.allocation, layout, accesses, False)
    if not accesses & 1 << HOST_WRITE:
        return wait_for_streams(view, &request, deadline)
    turn = join_line(view, &request, role, acting, deadline)
    if turn is not None:
        wait_in_thread(turn)
        use_turn(turn)
        return True
    if view.allocation.flags & DEBUGGED and accesses & 1 << HOST_READ:  # A write is wanted.
        debug_hooks.check_kept_arrays(view, layout, role, acting)
        # That ran Python code, so look again.
        return view.allocation.buffers == 0 or find_obstacle(&request) != NULL
    return False


cdef bint wait_for_streams(View view, Request* request, double deadline) except -1:
    """`Buffer.wait` wants no access, so it takes no place in a line."""
    cdef Hold* hold = standing_obstacle(view, request, None)
    if hold == NULL:
        return False
    cdef double left = deadline - precise_seconds()
    if left <= 0 or is_own(hold, request):
        refuse_obstacle(view, hold, None, None)
    event = <Event>hold.holder
    event.pause(left)
    return True


cdef int refuse_mapping(View view, bint writing, object role, Owner acting) except -1:
    check_not_freed(view, role)
    if view.allocation.flags & DEVICE_ONLY:
        problem = "is device memory, which the host cannot map. Pass its device's stream=, or copy it with to('host')."
        raise refusal(NotHostAccessibleError, view, role, acting, problem, {})
    return refuse_read_only(view, role)


cdef int refuse_read_only(View view, object role) except -1:
    raise ValueError(f"{describe(view, role)} is read-only. Write to a copy() of it.")


cdef bint is_host_hold(Node* node, void* unused) noexcept:
    return HOST_READ <= access_of(<Hold*>node) <= HOST_WRITE or is_left_by_fork(<Hold*>node, NULL)


cdef bint wake_line(Node* node, void* unused) noexcept:
    if 1 << access_of(<Hold*>node) & WAITERS:
        (<Turn>(<Hold*>node).holder).wake()
    return False


cdef int free_allocation(View view) except -1:
    cdef Allocation* allocation = view.allocation
    cdef uint64_t host_bands = <uint64_t>EXPORT_READ << BAND_SHIFT
    cdef Hold* hold
    while hold := <Hold*>find_overlap(allocation.holds, 0, host_bands, is_host_hold, NULL):
        if not is_left_by_fork(hold, NULL):
            raise mapped_refusal(view, hold, None, None, False)
        drop_hold(hold)
    allocation.buffers = 0
    allocation.flags &= ~NUMPY_OWNED
    find_overlap(allocation.holds, 0, host_bands, wake_line, NULL)
    settle(allocation)
    return 0


cdef object footprint(Layout* layout):
    return failed_writes.Footprint(
        <size_t>layout.data, as_tuple(layout.shape, layout.ndim), as_tuple(layout.strides, layout.ndim),
        layout.itemsize,
    )


cdef object failure_in(View view, Layout* layout):
    if not view.allocation.flags & HAS_FAILED_WRITES:
        return None
    return failed_writes.find(view.allocation.id, footprint(layout))


cdef bint flag_failed_write(Allocation* allocation, void* ids) noexcept:
    allocation.flags |= HAS_FAILED_WRITES
    return list_if_flagged(allocation, ids)


cdef bint list_if_flagged(Allocation* allocation, void* ids) noexcept:
    if allocation.flags & HAS_FAILED_WRITES:
        (<list>ids).append(allocation.id)
    return False


cdef int record_write(View view, Layout* layout, object failure) except -1:
    """Marks the bytes with the failure, or clears their marks if it is None, in each allocation that has them."""
    cdef AllocationVisitor visit = list_if_flagged if failure is None else flag_failed_write
    cdef uint64_t low, high
    if failure is None and not view.allocation.flags & HAS_FAILED_WRITES or not extent(layout, &low, &high):
        return 0
    ids = []
    with cython.critical_section(bookkeeping_lock):
        if view.allocation.flags & OVERLAPPING:
            find_adopted(low, high, visit, <void*>ids)
        else:
            visit(view.allocation, <void*>ids)
    failed_writes.record(ids, footprint(layout), failure)
    return 0


cdef bint flag_overlap(Allocation* other, void* context) noexcept:
    cdef Newcomer* newcomer = <Newcomer*>context
    if other != newcomer.allocation:
        other.flags |= OVERLAPPING
        newcomer.allocation.flags |= OVERLAPPING
        if other.flags & HAS_FAILED_WRITES:
            newcomer.allocation.flags |= HAS_FAILED_WRITES
            (<list>newcomer.marked).append((other.id, <size_t>other.address, <size_t>other.address + other.nbytes))
    return False


cdef int join_overlapping(Allocation* allocation) except -1:
    """Gives newly adopted memory the access state that its bytes already have in other allocations."""
    cdef uint64_t start = <uint64_t>allocation.address
    marked = []
    cdef Newcomer newcomer = Newcomer(allocation, <PyObject*>marked)
    if allocation.nbytes:
        find_adopted(start, start + allocation.nbytes, flag_overlap, &newcomer)
    for other_id, low, high in marked:
        failed_writes.inherit(allocation.id, other_id, low, high)
    return 0

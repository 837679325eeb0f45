"""The access rules: which holds conflict, and what happens when they do."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport as_tuple, extent
from allocdom._core.base.interval_tree cimport first_from
from allocdom._core.base.system cimport bookkeeping_lock, current_thread, precise_seconds
from allocdom._core.base.waiting cimport Event, sleep_for_change, waiting
from allocdom._core.ownership.address_index cimport find_adopted
from allocdom._core.ownership.allocation cimport (
    EXPORT_READ, EXPORT_WRITE, HOST_READ, HOST_WRITE, NUMPY_OWNED, STREAM_READ, STREAM_WRITE, AllocationVisitor, settle,
)
from allocdom._core.ownership.budget cimport count_refusal, trace_refusal
from allocdom._core.ownership.holds cimport Hold, access_of, debug_hooks, drop_hold, find_hold, place_of_hold
from allocdom._core.ownership.view cimport check_not_freed, describe, owner_of

from allocdom._core.ownership import failed_writes
from allocdom.errors import BusyError, MappedError, NotHostAccessibleError


cdef struct Newcomer:
    Allocation* allocation
    PyObject* marked  # a list: the id and the addresses of each overlapping allocation that has failed writes


cdef int conflicts_of(Access wanted) noexcept:
    """The access table. One stream's work never refuses another's: it is ordered after it."""
    if wanted == HOST_READ:
        return 1 << HOST_WRITE | 1 << STREAM_WRITE
    if wanted == HOST_WRITE:
        return 1 << HOST_READ | 1 << HOST_WRITE | 1 << STREAM_READ | 1 << STREAM_WRITE
    if wanted == STREAM_READ:
        return 1 << HOST_WRITE | 1 << EXPORT_WRITE
    return 1 << HOST_READ | 1 << HOST_WRITE | 1 << EXPORT_READ | 1 << EXPORT_WRITE


cdef inline bint is_left_by_fork(Hold* hold) noexcept:
    """Whether its thread was left behind by a fork."""
    return access_of(hold) <= HOST_WRITE and hold.forks != waiting.forks and hold.thread != waiting.survivor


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


cdef object mapped_refusal(View view, Hold* hold, object role, Owner acting, bint can_wait):
    cdef Access access = access_of(hold)
    cdef bint own = hold.thread == current_thread()
    holder = <str>hold.holder + place_of_hold(hold)
    if access >= EXPORT_READ:
        advice = "Drop the exported array, memoryview or tensor first."
    else:
        holder += " on this thread" if own else " on another thread"
        advice = "Leave that block first." if own or not can_wait else "Pass wait=True to wait for it."
    verb = "writing" if access in (HOST_WRITE, EXPORT_WRITE) else "reading"
    return refusal(MappedError, view, role, acting, f"is mapped for {verb} by {holder}. {advice}", {"holder": holder})


cdef bint meet_obstacle(View view, Layout* layout, int accesses, object role, Owner acting, double deadline) except -1:
    check_not_freed(view, role)
    cdef Hold* hold = find_hold(view.allocation, layout, accesses, NULL, NULL)
    if hold == NULL:
        if view.allocation.flags & DEBUGGED and accesses & 1 << HOST_READ:  # A write is wanted.
            debug_hooks.check_kept_arrays(view, layout, role, acting)
            # That ran Python code, so look again.
            return view.allocation.buffers == 0 or find_hold(view.allocation, layout, accesses, NULL, NULL) != NULL
        return False
    cdef Access access = access_of(hold)
    cdef double left = deadline - precise_seconds() if deadline else 0
    if is_left_by_fork(hold):
        drop_hold(hold)
    elif access >= STREAM_READ:
        wait_or_refuse(view, <Event>hold.holder, access, place_of_hold(hold), role, acting, left)
    elif left > 0 and access <= HOST_WRITE and hold.thread != current_thread():
        sleep_for_change(left)
    else:
        raise mapped_refusal(view, hold, role, acting, True)
    return True


cdef int wait_or_refuse(
    View view, Event event, Access access, str queued, object role, Owner acting, double left
) except -1:
    if event.poll():
        return 0
    cdef bint own = event.needs_this_thread()
    if left > 0 and not own:
        return event.pause(left)
    holder = event.stream_name()
    verb = "written" if access == STREAM_WRITE else "read"
    advice = "This thread has to finish that work first." if own else "Pass wait=True, or synchronize the stream."
    problem = f"is being {verb} by stream {holder!r}{queued and ', for work queued' + queued}. {advice}"
    raise refusal(BusyError, view, role, acting, problem, {"holder": holder})


cdef int refuse_mapping(View view, bint writing, object role, Owner acting) except -1:
    check_not_freed(view, role)
    if view.allocation.flags & DEVICE_ONLY:
        problem = "is device memory, which the host cannot map. Pass its device's stream=, or copy it with to('host')."
        raise refusal(NotHostAccessibleError, view, role, acting, problem, {})
    return refuse_read_only(view, role)


cdef int refuse_read_only(View view, object role) except -1:
    raise ValueError(f"{describe(view, role)} is read-only. Write to a copy() of it.")


cdef int free_allocation(View view) except -1:
    cdef Allocation* allocation = view.allocation
    cdef Hold* hold = <Hold*>first_from(allocation.holds, 0)
    while hold and access_of(hold) <= HOST_WRITE:
        if not is_left_by_fork(hold):
            raise mapped_refusal(view, hold, None, None, False)
        drop_hold(hold)
        hold = <Hold*>first_from(allocation.holds, 0)
    allocation.buffers = 0
    allocation.flags &= ~NUMPY_OWNED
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

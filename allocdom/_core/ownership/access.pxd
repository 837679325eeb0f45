from allocdom._core.array.layout cimport Layout
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.ownership.allocation cimport DEBUGGED, HAS_FAILED_WRITES, OVERLAPPING, Access, Allocation
from allocdom._core.ownership.turns cimport Turn
from allocdom._core.ownership.view cimport READONLY, View


cdef object refusal(type error, View view, object role, Owner acting, str problem, dict facts)
cdef int refuse_other_process(View view, object role, Owner acting) except -1
cdef int refuse_mapping(View view, bint writing, object role, Owner acting) except -1
cdef int refuse_read_only(View view, object role) except -1
cdef object failure_in(View view, Layout* layout)
cdef int record_write(View view, Layout* layout, object failure) except -1

# These run under `bookkeeping_lock`.
cdef int conflicts_of(Access wanted) noexcept
cdef bint meet_obstacle(View view, Layout* layout, int accesses, object role, Owner acting, double deadline) except -1
cdef Turn queue_task(View view, Access wanted, double deadline)
cdef int use_turn(Turn turn) except -1
cdef int join_overlapping(Allocation* allocation) except -1
cdef int free_allocation(View view) except -1


cdef inline bint is_obstructed(
    View view, Layout* layout, Access wanted, object role, Owner acting, double deadline
) except -1:
    """False if the access is free now. True if something was waited for, and all must be checked again."""
    if view.allocation.holds == NULL and view.allocation.buffers and not view.allocation.flags & (
        DEBUGGED | OVERLAPPING
    ):
        return False
    return meet_obstacle(view, layout, conflicts_of(wanted), role, acting, deadline)


cdef inline int check_mappable(View view, bint writing, object role, Owner acting) except -1:
    if view.allocation.flags & DEVICE_ONLY or (writing and view.flags & READONLY):
        refuse_mapping(view, writing, role, acting)
    return 0


cdef inline int check_no_failed_write(View view, Layout* layout) except -1:
    if view.allocation.flags & HAS_FAILED_WRITES:
        failure = failure_in(view, layout)
        if failure is not None:
            failure.collect()
            raise failure.error()
    return 0


cdef inline int note_overwritten(View view, Layout* layout) except -1:
    return record_write(view, layout, None) if view.allocation.flags & HAS_FAILED_WRITES else 0

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.allocation cimport BAND_SHIFT, DAMAGED, DEBUGGED, Access, Allocation
from allocdom._core.budget cimport Owner
from allocdom._core.layout cimport Layout, extent
from allocdom._core.places cimport DEVICE_ONLY, SHARED
from allocdom._core.system cimport current_thread, pthread_t
from allocdom._core.tree cimport Node, insert, remove
from allocdom._core.view cimport READONLY, View


cdef struct Hold:
    Node node
    Layout layout
    Allocation* allocation  # NULL while it is not held
    PyObject* holder        # an Event for streams, else text; borrowed
    pthread_t thread
    int forks               # how many forks lay behind the process when it was taken
    unsigned int site       # where debugging is on
    bint locked, summed
    uint64_t checksum
    uint64_t period         # the same for all holds of an allocation: see `fold`

cdef struct Waiting:
    int sleepers
    int changes
    int forks
    pthread_t survivor  # the thread that made the last fork

ctypedef bint (*HoldVisitor)(Hold* hold, void* context) noexcept


cdef class Event:
    cdef bint finished

    cdef bint poll(self) except -1
    cdef int pause(self, double seconds) except -1
    cdef bint needs_this_thread(self) noexcept
    cdef str stream_name(self)


cdef class Locker:
    cdef bint lock(self, Hold* hold) except -1
    cdef void unlock(self, Hold* hold) noexcept


cdef class Vigil:
    cdef int watch(self, Hold* hold) except -1
    cdef object verify(self, Hold* hold)
    cdef void report(self, Owner owner, object error) noexcept
    cdef int note_array(self, View view, object array) except -1
    cdef int check_kept_arrays(self, View view, Layout* layout, object role, Owner acting) except -1


cdef Waiting* waiting
cdef Vigil vigil

cdef void set_locker(Locker new_locker) noexcept
cdef void set_vigil(Vigil new_vigil) noexcept
cdef str describe_holder(Hold* hold)
cdef Py_ssize_t secure(Hold* holds, Py_ssize_t count, double deadline) except -2
cdef int refuse_other_process(View view, object role, Owner acting) except -1
cdef void join_holds(Hold* hold, uint64_t band, uint64_t low, uint64_t high) noexcept
cdef void drop_watched_hold(Hold* hold) noexcept

# These run under `books`.
cdef Hold* find_hold(Allocation* allocation, Layout* layout, int accesses, HoldVisitor accept, void* context) noexcept
cdef bint meet_obstacle(View view, Layout* layout, int accesses, object role, Owner acting, double deadline) except -1
cdef int conflicts_of(Access wanted) noexcept
cdef void announce_change() noexcept
cdef int sleep_for_change(double seconds) except -1
cdef int refuse_mapping(View view, bint writing, object role, Owner acting) except -1
cdef int refuse_read_only(View view, object role) except -1
cdef object refusal(type error, View view, object role, Owner acting, str problem, dict facts)
cdef int free_allocation(View view) except -1

cdef double parse_wait(object wait) except -1
cdef object failure_in(View view, Layout* layout)
cdef int record_write(View view, Layout* layout, object failure) except -1


cdef inline double deadline_of(object wait) except -1:
    return 0 if wait is False else parse_wait(wait)


cdef inline bint is_obstructed(
    View view, Layout* layout, Access wanted, object role, Owner acting, double deadline
) except -1:
    """False if the access is free now. True if something was waited for, and all must be checked again."""
    if view.allocation.holds == NULL and view.allocation.buffers and not view.allocation.flags & DEBUGGED:
        return False
    return meet_obstacle(view, layout, conflicts_of(wanted), role, acting, deadline)


cdef inline int check_mappable(View view, bint writing, object role, Owner acting) except -1:
    if view.allocation.flags & DEVICE_ONLY or (writing and view.flags & READONLY):
        refuse_mapping(view, writing, role, acting)
    return 0


cdef inline int check_undamaged(View view, Layout* layout) except -1:
    if view.allocation.flags & DAMAGED:
        failure = failure_in(view, layout)
        if failure is not None:
            raise failure.error()
    return 0


cdef inline int note_overwritten(View view, Layout* layout) except -1:
    return record_write(view, layout, None) if view.allocation.flags & DAMAGED else 0


cdef inline void take_hold(Hold* hold, Allocation* allocation, Layout* layout, Access access, object holder) noexcept:
    cdef uint64_t low, high, band = <uint64_t>access << BAND_SHIFT
    extent(layout, &low, &high)
    hold.layout = layout[0]
    hold.allocation = allocation
    hold.holder = <PyObject*>holder
    hold.thread = current_thread()
    hold.forks = waiting.forks
    hold.site = hold.locked = hold.summed = 0
    hold.period = 0
    if allocation.holds:
        join_holds(hold, band, low, high)
    else:
        insert(&allocation.holds, &hold.node, band | low, band | high)


cdef inline void drop_hold(Hold* hold) noexcept:
    if hold.allocation and (hold.locked or hold.summed):
        drop_watched_hold(hold)
    elif hold.allocation:
        remove(&hold.allocation.holds, &hold.node)
        hold.allocation = NULL
        if waiting.sleepers:
            announce_change()


cdef inline bint is_watched(Allocation* allocation) noexcept:
    """Whether its holds need `secure`."""
    return allocation.flags & (SHARED | DEBUGGED)


cdef inline Access access_of(Hold* hold) noexcept:
    return <Access>(hold.node.key >> BAND_SHIFT)

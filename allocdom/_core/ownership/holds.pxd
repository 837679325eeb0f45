from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout, extent
from allocdom._core.base.interval_tree cimport Node, insert, remove
from allocdom._core.base.system cimport pthread_t
from allocdom._core.base.waiting cimport RunningThread, running_thread, waiting
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport SHARED, Place
from allocdom._core.ownership.allocation cimport (
    BAND_SHIFT, DEBUGGED, LENT, OVERLAPPING, WAITING_TO_READ, WAITING_TO_WRITE, Access, Allocation,
)
from allocdom._core.ownership.view cimport View


cdef enum:
    WAITERS = 1 << WAITING_TO_READ | 1 << WAITING_TO_WRITE

cdef struct Hold:
    Node node
    Layout layout
    Allocation* allocation  # NULL while it is not held
    PyObject* holder        # an Event for streams, a Waiter for those who wait, else text; borrowed
    pthread_t thread
    PyObject* context       # tells that thread's asyncio tasks apart; only compared
    int forks               # how many forks lay behind the process when it was taken
    unsigned int site       # where debugging is on
    bint locked             # against other processes
    bint summed             # `checksum` is to be verified when it is dropped
    uint64_t checksum
    uint64_t period         # the same for all holds of an allocation: see `fold`

ctypedef bint (*HoldVisitor)(Hold* hold, void* context) noexcept


cdef class LockingPlace(Place):
    cdef bint lock(self, Hold* hold) except -1
    cdef void unlock(self, Hold* hold) noexcept


cdef class DebugHooks:
    cdef int watch(self, Hold* hold) except -1
    cdef object verify(self, Hold* hold)
    cdef void report(self, Owner owner, object error) noexcept
    cdef int note_array(self, View view, object array) except -1
    cdef int check_kept_arrays(self, View view, Layout* layout, object role, Owner acting) except -1


cdef DebugHooks debug_hooks

cdef void set_debug_hooks(DebugHooks hooks) noexcept
cdef str place_of_hold(Hold* hold)
cdef str describe_holder(Hold* hold)

# These run under `bookkeeping_lock`.
cdef Py_ssize_t secure(Hold* holds, Py_ssize_t count, double deadline) except -2
cdef void join_holds(Hold* hold, uint64_t band, uint64_t low, uint64_t high) noexcept
cdef void tell_waiters(Hold* hold) noexcept
cdef void drop_watched_hold(Hold* hold) noexcept
cdef Hold* find_hold(Allocation* allocation, Layout* layout, int accesses, HoldVisitor accept, void* context) noexcept


cdef inline void take_hold(Hold* hold, Allocation* allocation, Layout* layout, Access access, object holder) noexcept:
    cdef uint64_t low, high, band = <uint64_t>access << BAND_SHIFT
    cdef RunningThread* thread = running_thread()
    extent(layout, &low, &high)
    waiting.served_ticket = 0
    hold.layout = layout[0]
    hold.allocation = allocation
    hold.holder = <PyObject*>holder
    hold.thread, hold.context = thread.thread_id, thread.context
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
        if waiting.lines:
            tell_waiters(hold)
        hold.allocation = NULL


cdef inline bint is_watched(Allocation* allocation) noexcept:
    """Whether an access needs more than a look at the allocation's own holds. Its holds then need `secure`."""
    return allocation.flags & (SHARED | DEBUGGED | OVERLAPPING | LENT)


cdef inline Access access_of(Hold* hold) noexcept:
    return <Access>(hold.node.key >> BAND_SHIFT)

from libc.stdint cimport int64_t

from allocdom._core.base.system cimport unfenced_get, unfenced_set, unlikely


# Returns the time of the next visit, or 0 if none is needed.
ctypedef int64_t (*Visit)(void* pool, int64_t now) noexcept nogil

# A pool's dealings with the decay thread.
cdef struct Watch:
    int callers  # calls that are inside the pool
    int visited  # the decay thread is inside, or is about to look at `callers`
    int64_t due  # the next visit, in nanoseconds; 0 if the pool is not watched
    Watch* previous
    Watch* next
    Visit visit
    void* pool


# All of these run under `bookkeeping_lock`.
cdef void start_watching(Watch* watch, int64_t due) noexcept
cdef void stop_watching(Watch* watch) noexcept
cdef void wait_for_visit() noexcept


cdef inline void enter_pool(Watch* watch) noexcept:
    """Keeps the decay thread out until `leave_pool`. The pair nests."""
    unfenced_set(&watch.callers, watch.callers + 1)
    if unlikely(unfenced_get(&watch.visited)):
        wait_for_visit()


cdef inline void leave_pool(Watch* watch) noexcept:
    unfenced_set(&watch.callers, watch.callers - 1)

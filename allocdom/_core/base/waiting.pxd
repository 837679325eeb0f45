from allocdom._core.base.system cimport pthread_t


cdef struct Waiting:
    int sleepers
    int changes
    int forks
    pthread_t survivor  # the thread that made the last fork


cdef class Event:
    cdef bint finished

    cdef bint poll(self) except -1
    cdef int pause(self, double seconds) except -1
    cdef bint needs_this_thread(self) noexcept
    cdef str stream_name(self)


cdef Waiting waiting

cdef double parse_wait(object wait) except -1

# These run under `bookkeeping_lock`.
cdef void announce_change() noexcept
cdef int sleep_for_change(double seconds) except -1


cdef inline double deadline_of(object wait) except -1:
    return 0 if wait is False else parse_wait(wait)

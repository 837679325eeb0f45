from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport MAX_DIMS, Layout
from allocdom._core.base.interval_tree cimport Node
from allocdom._core.base.system cimport pthread_t
from allocdom._core.base.waiting cimport Waiter
from allocdom._core.ownership.allocation cimport Allocation
from allocdom._core.ownership.holds cimport Hold


# An access that somebody wants.
cdef struct Request:
    Allocation* allocation
    Layout layout
    int conflicts  # the set of accesses that stand in its way
    uint64_t ticket
    pthread_t thread
    PyObject* task  # the context of the asyncio task that awaits it, or NULL; only compared


cdef class Line:
    cdef Hold hold
    cdef Node* turns
    cdef Py_ssize_t dims[2 * MAX_DIMS]


cdef class Turn(Waiter):
    cdef Request request
    cdef Line line

    # These run under `bookkeeping_lock`.
    cdef int join(self) except -1
    cdef int leave(self) except -1


# These run under `bookkeeping_lock`.
cdef Request new_request(Allocation* allocation, Layout* layout, int conflicts, bint is_awaited) noexcept
cdef Hold* find_obstacle(Request* request) noexcept
cdef Hold* find_hopeless_obstacle(Request* request) noexcept
cdef bint is_own(Hold* hold, void* request) noexcept
cdef bint is_left_by_fork(Hold* hold, void* unused) noexcept
cdef bint may_overtake(Request* request, Hold* waiter) except -1

cimport cython
from libc.stdint cimport uint64_t

from allocdom._core.budgets.budget cimport Owner
from allocdom._gpu.stream cimport GpuStream


@cython.final
cdef class Lender:
    cdef Owner domain
    cdef GpuStream stream
    cdef dict dropped  # lists of buffers, by size
    cdef Py_ssize_t dropped_bytes
    cdef bint is_listed

    cpdef object take(self, Py_ssize_t nbytes)
    cdef int release_dropped(self) except -1


cdef int order_after_consumers(uint64_t allocation_id, object holder) except -1
cdef int reclaim_returned(object gpu) except -1

cimport cython
from libc.stdint cimport uint64_t


cdef enum:
    MOST_ARGUMENTS = 11  # cuLaunchKernel has the most.


@cython.final
cdef class Function:
    cdef readonly str name
    cdef bytes letters
    cdef void* pointer

    cdef int status(self, uint64_t a=*, uint64_t b=*) noexcept
    cdef int call(self, uint64_t* words) except -1
    cdef int call_with(self, uint64_t a, uint64_t b=*, uint64_t c=*, uint64_t d=*) except -1
    cdef int check(self, int status) except -1
    cdef void check_quietly(self, int status) noexcept


@cython.final
cdef class Context:
    cdef readonly int device
    cdef readonly uint64_t handle
    cdef readonly int ordinal

    cdef int push(self) except -1
    cdef void pop(self) noexcept


cdef bint may_call_driver() noexcept
cdef int check_process() except -1

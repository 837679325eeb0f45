cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t

from allocdom._core.base.system cimport pthread_t
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.numpy.spares cimport Spares
from allocdom._core.ownership.allocation cimport Allocation
from allocdom._core.ownership.view cimport View


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

cdef enum:
    MOST_NOTED = 24  # No wrapper of a LAPACK routine makes more arrays.

# What the latest compiled function to be called has allocated.
cdef struct LastCall:
    void* frame
    int instruction, count
    void* addresses[MOST_NOTED]
    uint64_t ids[MOST_NOTED]


@cython.final
@cython.no_gc
cdef class Handler:
    cdef Owner owner     # None once it serves nobody
    cdef object outer    # the capsule that was in effect before it
    cdef object refusal  # the last reason for giving NumPy no memory
    cdef set taken_back  # addresses that their arrays must not free again
    cdef bint ended, notes_calls
    cdef pthread_t thread
    cdef void* context   # the `contextvars` context that entered it; only compared
    cdef Spares spares
    cdef LastCall last_call
    cdef PyDataMem_Handler table


cdef Handler enter_handler(Owner owner)
cdef int leave_handler(Handler handler) except -1
cdef int raise_refusal_behind(object error, Handler handler) except -1
cdef void take_back(Handler handler, void* address, uint64_t id) noexcept
cdef Allocation* allocation_of_array(object array) noexcept
cdef Handler handler_of_array(cnp.ndarray array)
cdef View claim_array(cnp.ndarray array, Owner owner)

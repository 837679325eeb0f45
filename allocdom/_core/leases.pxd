cimport cython
cimport numpy as cnp

from allocdom._core.access cimport Hold
from allocdom._core.view cimport View


@cython.final
@cython.no_gc
cdef class Lease:
    cdef View view
    cdef Hold hold


@cython.final
@cython.no_gc
cdef class Guard:
    cdef View view
    cdef Hold hold
    cdef object writable_array
    cdef object wait
    cdef bint writing
    cdef bint leasing
    cdef void* vectorcall


cdef Guard new_guard(View view, bint writing, object wait)
cdef Lease new_lease(View view)
cdef Lease new_export(View view, bint writing, object wait)
cdef cnp.ndarray leased_array(Lease lease, bint writable)

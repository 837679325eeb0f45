cimport cython

from allocdom._core.ownership.holds cimport Hold
from allocdom._core.ownership.view cimport View


@cython.final
@cython.no_gc
cdef class Guard:
    cdef View view
    cdef Hold hold
    cdef object writable_array
    cdef object wait
    cdef bint writing
    cdef bint leasing


cdef Guard new_guard(View view, bint writing, object wait)

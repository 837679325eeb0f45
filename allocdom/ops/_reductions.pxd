cimport cython

from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.ownership.view cimport View


@cython.final
cdef class Reduction(Operation):
    cdef object ufunc
    cdef str dtype_codes
    cdef dict loops  # by dtype id; None where there is none

    cdef object apply(self, View a, object axis, bint keepdims)

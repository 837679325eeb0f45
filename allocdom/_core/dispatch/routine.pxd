cimport numpy as cnp

from allocdom._core.array.layout cimport MAX_DIMS
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.dispatch.signature cimport COMPUTED, DOUBLE, INT32, MAX_LENGTHS, REAL, ElementType, Signature


cdef struct Shapes:
    Py_ssize_t lengths[MAX_LENGTHS]
    int absent  # a bit for each length whose axis the operands lack
    int ndim    # of the batch
    Py_ssize_t batch[MAX_DIMS]


cdef class Routine(Operation):
    cdef Signature signature
    cdef readonly str text
    cdef tuple roles
    cdef dict length_numbers
    cdef bint overwrites_any_layout, sets_lengths
    cdef str shape_advice
    cdef readonly object failure

    cdef int choose_dtype(self, Call* call) except -1
    cdef int set_lengths(self, Call* call, Py_ssize_t* lengths) except -1


cdef int match_shapes(Routine routine, Call* call, Shapes* shapes) except -1
cdef int lapack_dtype(int dtype_id) except -1


cdef inline bint is_lapack_dtype(int dtype_id) noexcept:
    return dtype_id in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT, cnp.NPY_CDOUBLE, cnp.NPY_CFLOAT)


cdef inline int dtype_for(ElementType element, int computed) noexcept:
    if element == COMPUTED:
        return computed
    if element == REAL:
        return cnp.NPY_FLOAT if computed in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT) else cnp.NPY_DOUBLE
    if element == DOUBLE:
        return cnp.NPY_DOUBLE if computed in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) else cnp.NPY_CDOUBLE
    return cnp.NPY_INT32 if element == INT32 else cnp.NPY_INT64

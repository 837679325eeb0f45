cimport cython

from allocdom._core.array.strided_loop cimport Line


# An input's kind is its dtype's id, or one of these. NumPy's rules treat Python numbers apart.
cdef enum:
    PYTHON_INT = 17  # follows NumPy's numeric dtypes but float16
    PYTHON_FLOAT, PYTHON_COMPLEX, INPUT_KINDS

cdef struct Casting:
    Line line
    void* context
    int inputs
    Line casts[2]  # NULL for an input that needs none
    Py_ssize_t itemsizes[2]


@cython.final
cdef class Loop:
    cdef Line line
    cdef void* context
    cdef Casting casting
    cdef bytes name
    cdef int dtype_ids[2]  # of the operands that `line` takes
    cdef int result_dtype
    cdef double nanoseconds


cdef Loop find_loop(object ufunc, list kinds)

cimport cython
from cpython.object cimport PyObject

from allocdom._core.guarded cimport Guarded


# What an input is. A Python number takes the other input's dtype, if NumPy's rules allow.
cdef enum:
    ARRAY, PYTHON_INT, PYTHON_FLOAT, PYTHON_COMPLEX, FORMS
    LOOP_KEYS = 17 * 4 * 4  # NumPy's numeric dtypes but float16, and the forms of two inputs

cdef object ABSENT


@cython.final
cdef class Elementwise:
    cdef object ufunc
    cdef Guarded general
    cdef list kept
    cdef PyObject* loops[LOOP_KEYS]  # borrowed; NULL until looked for, and None if there is no such loop

    cdef PyObject* loop_for(self, a, b) except? NULL
    cdef object apply(self, a, b, out, domain, stream, wait)

cimport cython
from cpython.object cimport PyObject

from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.numpy.guarded cimport Guarded
from allocdom.ops._loops cimport INPUT_KINDS


@cython.final
cdef class Elementwise(Operation):
    cdef object ufunc
    cdef Guarded general
    cdef list kept
    cdef PyObject* loops[INPUT_KINDS][INPUT_KINDS]  # borrowed; NULL until looked for, and None if there is no such loop

    cdef PyObject* loop_for(self, a, b) except? NULL
    cdef object apply(self, a, b, out, domain, stream, wait)

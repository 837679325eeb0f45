cimport cython


@cython.final
cdef class Guarded:
    cdef readonly object function
    cdef str name
    cdef tuple flag_positions
    cdef bint takes_out, copies_inputs, copies_pivots, rehearsed, writes_first
    cdef dict __dict__

    cdef object call(self, tuple args, dict kwargs, out, domain, stream, wait)

from allocdom._core.dispatch.operation cimport Operation


cdef class Guarded(Operation):
    cdef readonly object function
    cdef object shape_rule      # gives a `Planned` for each result, or is None
    cdef tuple overwrite_positions, overwrite_names  # of the flags that let a known function write to its inputs
    cdef Py_ssize_t out_position  # of one of NumPy's functions, or -1
    cdef tuple names_from_out     # of that parameter and the positional ones after it
    cdef bint is_known, is_vouched_for, takes_out, writes_first, may_use_blas
    cdef bint trusted_with_arrays  # It gets plain arrays as they are, and its results never alias an input.
    cdef bint loses_arrays         # when an allocation fails
    cdef bint wants_writable       # It never writes, but would copy a read-only array.
    cdef dict __dict__

    cdef object call(self, tuple args, dict kwargs, out, domain, stream, wait)
    cdef object apply(self, tuple args, dict kwargs)
    cdef bint is_told_to_overwrite(self, tuple args, dict kwargs) except -1

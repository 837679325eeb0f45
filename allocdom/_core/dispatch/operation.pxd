from allocdom._core.dispatch.call cimport Call


cdef enum:
    MAX_OPTIONS_BYTES = 96


cdef class Operation:
    cdef readonly str name
    cdef size_t options_size
    cdef bint host_only, any_domain, any_kind  # as in `Call`

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1
    cdef int add_results(self, Call* call) except -1
    cdef bint run_small(self, Call* call) noexcept
    cdef int run(self, Call* call) except -1
    cdef object results(self, Call* call)
    cdef dict describe_options(self, Call* call)

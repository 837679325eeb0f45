from allocdom._core.dispatch.call cimport Call


cdef enum:
    LANES_UP_TO = 64  # the largest order that is solved across a batch


cdef bint shortcut(Call* call) noexcept
cdef int run_solve(Call* call) except -1

from allocdom._cpu.kernels cimport Job, Stack, beats_lapack, element_bytes
from allocdom._cpu.lapack.lu cimport pivot_bytes
from allocdom._cpu.options.solve cimport solving


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil


cdef inline bint inverts_in_place(Job* job, Py_ssize_t n) noexcept nogil:
    return solving(job).inverts and not beats_lapack(job, n)


cdef inline Py_ssize_t work_elements(Job* job, Py_ssize_t n) noexcept nogil:
    """For LAPACK's inverses and estimates."""
    return (64 if inverts_in_place(job, n) else 4) * ((n + 3) // 4 * 4)


cdef inline Py_ssize_t room_to_solve(Job* job, Stack* a) noexcept nogil:
    """Pivots, work, and the factors unless they have a place."""
    cdef Py_ssize_t factors = 0 if inverts_in_place(job, a.rows) or job.overwrites_first else a.rows * a.rows
    return pivot_bytes(a.rows) + (work_elements(job, a.rows) + factors) * element_bytes(job)

from allocdom._compute.kernels cimport GENERAL, Job, Stack, beats_lapack


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil


cdef inline bint inverts_in_place(Job* job, Py_ssize_t n) noexcept nogil:
    """Then it needs no `job.factor`."""
    return job.inverts and job.method == GENERAL and not beats_lapack(job, n)

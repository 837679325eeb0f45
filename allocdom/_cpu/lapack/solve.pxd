from allocdom._cpu.kernels cimport GENERAL, KERNEL_BYTES, Job, Stack, beats_lapack


cdef enum:
    SPARE_PER_ROW = 2048  # bytes of `Job.spare`
    SPARE_WITHOUT_GETRI = 80  # of those


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil


cdef inline bint inverts_in_place(Job* job, Py_ssize_t n) noexcept nogil:
    """Then it needs no `job.factor`."""
    return job.inverts and job.method == GENERAL and not beats_lapack(job, n)


cdef inline bint fits_workspace(Job* job, Py_ssize_t n) noexcept nogil:
    """Whether a factor and the spare room fit in its upper half. The kernels keep to the lower at such an order."""
    cdef Py_ssize_t row_bytes = n * job.reals_per_element << (2 + job.double_precision)
    return beats_lapack(job, n) and n * (row_bytes + SPARE_WITHOUT_GETRI) <= KERNEL_BYTES // 2

from allocdom._cpu.kernels cimport Job, Stack


cdef int factor_in_panels(Job* job, Stack* a, bint lower, void* workspace) noexcept nogil
cdef void lapack_cholesky(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

from allocdom._compute.kernels cimport Job, Stack


cdef int load_lapack() except -1

# Kernels. `load_lapack` comes first.
cdef void blas_matmul(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil
cdef void lapack_cholesky(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

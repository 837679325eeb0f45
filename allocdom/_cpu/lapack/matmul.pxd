from allocdom._cpu.kernels cimport Job, Stack


cdef void blas_matmul(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

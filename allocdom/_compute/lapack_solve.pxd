from allocdom._compute.kernels cimport Job, Stack


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

from allocdom._cpu.kernels cimport Job, Stack


cdef void apply_inverse(Job* job, Stack a, int* pivots, Stack b, Stack x, void* workspace) noexcept nogil
cdef int first_zero_pivot(Job* job, Stack* t) noexcept nogil
cdef void set_identity(Job* job, Stack x) noexcept nogil
cdef void lapack_substitute(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

from allocdom._cpu.kernels cimport Job, Stack


cdef size_t lstsq_room(Job* job, Stack* stacks) noexcept nogil
cdef void lapack_lstsq(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

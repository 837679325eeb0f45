from allocdom._cpu.kernels cimport Job, Stack


cdef size_t eigh_room(Job* job, Py_ssize_t n) noexcept nogil
cdef void lapack_eigh(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

from allocdom._cpu.kernels cimport Job, Stack


cdef size_t svd_room(Job* job, Stack* stacks) noexcept nogil
cdef void lapack_svd(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil
cdef bint copy_finite(Job* job, Stack source, Stack target) noexcept nogil
cdef void store_values(Job* job, void* values, Stack target) noexcept nogil


cdef inline char* take(size_t* end, size_t nbytes) noexcept nogil:
    """The next part of the room."""
    cdef size_t start = end[0]
    end[0] += (nbytes + 63) // 64 * 64
    return <char*>start

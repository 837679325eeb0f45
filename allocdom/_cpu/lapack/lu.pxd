from allocdom._cpu.kernels cimport Job, Stack


cdef void factor_general(Job* job, Stack* a, int* pivots, void* workspace) noexcept nogil
cdef void lapack_lu_factor(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil
cdef void lapack_det(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil


cdef inline Py_ssize_t pivot_bytes(Py_ssize_t n) noexcept nogil:
    """In whole cache lines. Pivots come first in a kernel's room."""
    return (n + 15) // 16 * 64

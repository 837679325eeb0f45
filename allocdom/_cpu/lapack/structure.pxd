from allocdom._cpu.kernels cimport Job, Stack
from allocdom._cpu.options.solve cimport Structure

# The diagonals on each side of the main one that hold anything but zeros.
cdef struct Band:
    int below, above


cdef void fill_in(Job* job, Stack a, Structure structure, bint lower) noexcept nogil
cdef Band band_of(Job* job, Stack a) noexcept nogil
cdef bint is_hermitian(Job* job, Stack a) noexcept nogil
cdef void transpose_in_place(Job* job, Stack a) noexcept nogil
cdef void multiply_all(Job* job, Stack a, double factor) noexcept nogil
cdef void conjugate_all(Job* job, Stack a) noexcept nogil
cdef double bring_into_range(Job* job, Stack a, double* norm) noexcept nogil

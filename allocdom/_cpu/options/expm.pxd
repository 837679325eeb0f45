from allocdom._cpu.kernels cimport Job, Kernel
from allocdom._cpu.options.matmul cimport MatmulOptions


cdef struct ExpmOptions:
    MatmulOptions products
    Kernel multiply  # the plan's choice, for the kernel that takes one matrix at a time


cdef inline Py_ssize_t expm_vectors(Job* job, Py_ssize_t n, Py_ssize_t row_vectors) noexcept nogil:
    """The room that `exponentiate` works in, besides its matrix."""
    return ((3 + job.double_precision) * n + 2) * row_vectors

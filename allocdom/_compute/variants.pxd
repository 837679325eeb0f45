cimport numpy as cnp

from allocdom._compute.kernels cimport Kernels


cdef Kernels* loaded[2]

cdef Kernels* kernels_for(bint double_precision) except NULL


cdef inline Kernels* real_kernels(int code) noexcept:
    """For shortcuts, which may not import: NULL unless the dtype is real and its kernels are loaded."""
    return loaded[1] if code == cnp.NPY_DOUBLE else loaded[0] if code == cnp.NPY_FLOAT else NULL

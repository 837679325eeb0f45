cimport numpy as cnp

from allocdom._cpu.kernels cimport Kernels


cdef Kernels* loaded[2]

cdef Kernels* kernels_for(bint double_precision) except NULL


cdef inline Kernels* real_kernels(int dtype_id) noexcept:
    """For shortcuts, which may not import: NULL unless the dtype is real and its kernels are loaded."""
    return loaded[1] if dtype_id == cnp.NPY_DOUBLE else loaded[0] if dtype_id == cnp.NPY_FLOAT else NULL

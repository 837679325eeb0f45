from allocdom._compute.kernels cimport Kernels


cdef Kernels* kernels_for(bint double_precision) except NULL

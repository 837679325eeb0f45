from allocdom._core.dispatch.signature cimport CommonOptions


cdef struct CholeskyOptions:
    CommonOptions common
    bint lower

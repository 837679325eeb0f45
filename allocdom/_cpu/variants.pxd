cimport cython


@cython.final
cdef class KernelModule:
    cdef str name
    cdef void* loaded[2]  # in single and double precision; NULL before `load`

    cdef void* load(self, bint double_precision) except NULL


cdef int vector_bytes() noexcept

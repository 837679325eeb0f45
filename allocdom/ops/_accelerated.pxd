cdef bint is_accelerator(object stream) except -1

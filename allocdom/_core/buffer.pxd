from allocdom._core.operators cimport Operators


cdef class Buffer(Operators):
    pass

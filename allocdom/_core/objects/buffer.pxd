from allocdom._core.objects.operators cimport Operators


cdef class Buffer(Operators):
    pass

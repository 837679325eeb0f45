from allocdom._core.objects.operators cimport Operators


cdef class ArrayMethods(Operators):
    pass

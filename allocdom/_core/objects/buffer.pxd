from allocdom._core.objects.array_methods cimport ArrayMethods


cdef class Buffer(ArrayMethods):
    pass

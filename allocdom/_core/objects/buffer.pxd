from allocdom._core.objects.facts cimport Facts


cdef class Buffer(Facts):
    pass

from allocdom._core.view cimport View


cdef class Buffer(View):
    pass

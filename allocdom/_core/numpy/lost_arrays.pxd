from allocdom._core.numpy.allocator cimport Handler


cdef int release_arrays(Handler handler, object error, bint noted_calls) except -1

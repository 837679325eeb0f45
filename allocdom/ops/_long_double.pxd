cdef void transform_long_doubles(void* rows, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil

cdef struct SquareMatrix:
    char* data
    Py_ssize_t order, row_stride, column_stride
    int dtype_id


cdef bint has_tiny_pivot(SquareMatrix a, SquareMatrix factor) noexcept nogil
cdef bint has_tiny_determinant(SquareMatrix a, double size) noexcept nogil

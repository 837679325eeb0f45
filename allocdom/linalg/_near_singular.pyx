"""Finds the results that rounding has decided.

For a singular matrix, one order of arithmetic gives an exact zero, and with it an error, where another gives 1e-16.
Programs depend on which, so where we stand in for NumPy or SciPy, such a matrix is left to them.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON, FLT_EPSILON

cnp.import_array()

cdef enum:
    MARGIN = 1024  # in units of rounding
    # In larger matrices NumPy hardly ever meets an exact zero, and sound determinants fall far below the bound.
    EXACT_ZEROS_UP_TO = 8


cdef inline double diagonal_element(SquareMatrix a, Py_ssize_t i, bint single) noexcept nogil:
    """Its real part."""
    cdef char* element = a.data + i * (a.row_stride + a.column_stride)
    return (<float*>element)[0] if single else (<double*>element)[0]


cdef bint has_tiny_pivot(SquareMatrix a, SquareMatrix factor) noexcept nogil:
    """Whether a diagonal element of `a` all but cancelled on the way to its Cholesky factor."""
    cdef bint single = a.dtype_id == cnp.NPY_FLOAT or a.dtype_id == cnp.NPY_CFLOAT
    cdef double tiny = FLT_EPSILON * (MARGIN // 16) if single else DBL_EPSILON * MARGIN, root
    cdef Py_ssize_t i
    for i in range(1, a.order):
        root = diagonal_element(factor, i, single)
        if root * root <= tiny * diagonal_element(a, i, single):
            return True
    return False


cdef bint has_tiny_determinant(SquareMatrix a, double size) noexcept nogil:
    """Whether its size is lost in the product of the rows' lengths, which bounds it. For double precision."""
    cdef double bound = 1, squares
    cdef double* element
    cdef Py_ssize_t i, j
    if a.order > EXACT_ZEROS_UP_TO:
        return False
    for i in range(a.order):
        squares = 0
        for j in range(a.order):
            element = <double*>(a.data + i * a.row_stride + j * a.column_stride)
            squares += element[0] * element[0] + (element[1] * element[1] if a.dtype_id == cnp.NPY_CDOUBLE else 0)
        bound *= squares
    return size * size <= (DBL_EPSILON * MARGIN) * (DBL_EPSILON * MARGIN) * bound


cdef inline SquareMatrix matrix_in(cnp.ndarray batch, Py_ssize_t index) noexcept:
    """`batch` has three axes, or two if it is one matrix."""
    cdef int rows = batch.ndim - 2
    return SquareMatrix(
        batch.data + index * batch.strides[0], batch.shape[rows], batch.strides[rows], batch.strides[rows + 1],
        cnp.PyArray_TYPE(batch),
    )


def any_tiny_pivot(cnp.ndarray a, cnp.ndarray factors):
    """`has_tiny_pivot` for a matrix or a batch, and its factors of the same shape and dtype."""
    cdef Py_ssize_t order = a.shape[a.ndim - 1], i
    if a.ndim > 3:
        a, factors = a.reshape(-1, order, order), factors.reshape(-1, order, order)
    for i in range(a.shape[0] if a.ndim == 3 else 1):
        if has_tiny_pivot(matrix_in(a, i), matrix_in(factors, i)):
            return True
    return False

"""Looks at one large matrix, and prepares it for factoring: its band, its symmetry and its scale."""

from libc.math cimport ldexp
from libc.string cimport memset

from allocdom._cpu.kernels cimport as_stored, by_columns_at, by_rows, element_bytes, flip
from allocdom._cpu.lapack.routines cimport (
    Scalar, Variants, declare, element_at, for_job, number_at, scalar, set_number_at,
)
from allocdom._cpu.options.solve cimport HERMITIAN, SYMMETRIC, TRIANGLE, TRIDIAGONAL

ctypedef void (*Swap)(int*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Scal)(int*, void*, void*, int*) noexcept nogil

cdef Variants SCAL, SWAP
declare(&SWAP, "swap", "swap")
declare(&SCAL, "scal", None)

cdef enum:
    STRIP = 16  # rows that are compared with their columns together, so that each cache line is fetched once


cdef inline bint is_zero(Job* job, void* line, Py_ssize_t elements) noexcept nogil:
    return job.kernels.largest_line_sum(job, by_columns_at(job, line, elements, 1)) == 0


cdef void fill_in(Job* job, Stack a, Structure structure, bint lower) noexcept nogil:
    """Replaces the elements that the structure says not to read."""
    cdef Py_ssize_t n = a.rows, kept = structure == TRIDIAGONAL, strip, i, j
    cdef double complex value
    if not (lower if structure >= SYMMETRIC else by_rows(&a, job.reals_per_element)):
        flip(&a)
        lower = not lower
    for i in range(n if structure < SYMMETRIC else 0):
        if structure != TRIANGLE or not lower:
            memset(element_at(job, &a, i, 0), 0, max(i - kept, 0) * element_bytes(job))
        if (structure != TRIANGLE or lower) and i + kept + 1 < n:
            memset(element_at(job, &a, i, i + kept + 1), 0, (n - i - kept - 1) * element_bytes(job))
    for strip in range(n // STRIP + 1 if structure >= SYMMETRIC else 0):
        for j in range(min((strip + 1) * STRIP, n)):
            for i in range(max(strip * STRIP, j), min((strip + 1) * STRIP, n)):
                value = number_at(job, &a, i, j)
                if structure == HERMITIAN:
                    value.imag = 0 if i == j else -value.imag
                set_number_at(job, &a, j, i, value)


cdef Band band_of(Job* job, Stack a) noexcept nogil:
    """The matrix is stored by columns. One with full corners takes no time."""
    cdef int n = a.rows, below = 0, above = 0, i, j
    for j in range(n):
        if j + below + 1 < n and not is_zero(job, element_at(job, &a, j + below + 1, j), n - j - below - 1):
            i = n - 1
            while number_at(job, &a, i, j) == 0 and i > j + below:
                i -= 1
            below = i - j
    for j in range(n - 1, 0, -1):
        if j > above and not is_zero(job, element_at(job, &a, 0, j), j - above):
            i = 0
            while number_at(job, &a, i, j) == 0 and i < j - above:
                i += 1
            above = j - i
    return Band(below, above)


cdef bint is_hermitian(Job* job, Stack a) noexcept nogil:
    cdef Py_ssize_t strip, i, j
    for strip in range(a.rows // STRIP + 1):
        for j in range(min((strip + 1) * STRIP, a.rows)):
            for i in range(max(strip * STRIP, j), min((strip + 1) * STRIP, a.rows)):
                if number_at(job, &a, i, j) != number_at(job, &a, j, i).conjugate():
                    return False
    return True


cdef void transpose_in_place(Job* job, Stack a) noexcept nogil:
    cdef int along = a.row_stride // job.reals_per_element, across = a.column_stride // job.reals_per_element, i
    for i in range(a.rows):
        (<Swap>for_job(job, &SWAP))(&i, element_at(job, &a, 0, i), &along, element_at(job, &a, i, 0), &across)


cdef void scale_parts(Job* job, Stack a, double factor, int step) noexcept nogil:
    """Every real number with a step of 1, and the imaginary parts with a step of 2."""
    cdef Scalar alpha = scalar(job, factor, 0)
    a = as_stored(&a, job.reals_per_element)
    cdef int length = a.columns * job.reals_per_element // step
    cdef Py_ssize_t i, offset = (step - 1) * (4 << job.double_precision)
    for i in range(a.rows):
        (<Scal>for_job(job, &SCAL))(&length, &alpha, <char*>element_at(job, &a, i, 0) + offset, &step)


cdef void multiply_all(Job* job, Stack a, double factor) noexcept nogil:
    if factor != 1:
        scale_parts(job, a, factor, 1)


cdef void conjugate_all(Job* job, Stack a) noexcept nogil:
    scale_parts(job, a, -1, 2)


cdef double bring_into_range(Job* job, Stack a, double* norm) noexcept nogil:
    """Scales a matrix that is near an end of the range, by a power of two that it returns. Gives its norm."""
    cdef int exponents = 1023 if job.double_precision else 127, digits = 52 if job.double_precision else 23
    cdef double scale
    norm[0] = job.kernels.largest_line_sum(job, a)
    if norm[0] > ldexp(1, exponents - 16):
        scale = ldexp(1, -24)
    elif 0 < norm[0] < ldexp(1, digits + 8 - exponents):
        scale = ldexp(1, 2 * digits)
    else:
        return 1
    multiply_all(job, a, scale)
    norm[0] = job.kernels.largest_line_sum(job, a)
    return scale

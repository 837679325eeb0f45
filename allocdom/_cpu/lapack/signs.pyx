"""The sign convention of lanes/ordering.pxi, for vectors that LAPACK computed."""

from cython cimport floating
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport fabs, frexp, ldexp, sqrt


cdef double fix_real_sign(floating* x, Py_ssize_t stride, Py_ssize_t length) noexcept nogil:
    cdef floating pivot = 0, largest = 0
    cdef Py_ssize_t i
    for i in range(length):
        if x[i * stride] > largest or x[i * stride] < -largest:  # This is rare, so the branch is foreseen.
            pivot, largest = x[i * stride], <floating>fabs(x[i * stride])
    for i in range(length if pivot < 0 else 0):
        x[i * stride] = 0 - x[i * stride]
    return -1 if pivot < 0 else 1


cdef double complex fix_phase(floating* x, Py_ssize_t stride, Py_ssize_t length) noexcept nogil:
    cdef double largest = 0, runner_up = 0, scale = 0, re, im, size
    cdef floating* pivot = NULL
    cdef Py_ssize_t i
    cdef int exponent
    for i in range(length):
        scale = max(scale, fabs(x[i * stride]) + fabs(x[i * stride + 1]))
    frexp(scale, &exponent)
    scale = ldexp(1, -max(exponent, -1000))  # so that the squares stay in range
    for i in range(length):
        re, im = x[i * stride] * scale, x[i * stride + 1] * scale
        size = re * re + im * im
        if size > largest:
            pivot, largest, size = x + i * stride, size, largest
        runner_up = max(runner_up, size)
    if pivot == NULL:
        return 1
    size = sqrt(largest)
    cdef double cosine = pivot[0] * scale / size, sine = -pivot[1] * scale / size
    for i in range(length):
        re, im = x[i * stride], x[i * stride + 1]
        x[i * stride], x[i * stride + 1] = <floating>(re * cosine - im * sine), <floating>(re * sine + im * cosine)
    # Turning rounds the magnitudes. In a near tie, the margin keeps the chosen entry the largest.
    size = max(size, sqrt(runner_up) * (1 + 5 * (FLT_EPSILON if floating is float else DBL_EPSILON)))
    pivot[0], pivot[1] = <floating>(size / scale), 0
    return cosine + sine * 1j


cdef double complex fix_sign(Job* job, void* vector, Py_ssize_t stride, Py_ssize_t length) noexcept nogil:
    """Makes the first entry of largest magnitude real and positive, and returns the factor that did it.

    The stride counts real numbers, as a `Stack`'s do.
    """
    if job.reals_per_element == 1 and job.double_precision:
        return fix_real_sign(<double*>vector, stride, length)
    if job.reals_per_element == 1:
        return fix_real_sign(<float*>vector, stride, length)
    if job.double_precision:
        return fix_phase(<double*>vector, stride, length)
    return fix_phase(<float*>vector, stride, length)

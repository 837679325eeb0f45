"""The row kernel for long doubles, which no vector holds. The target may be the source."""

from libc.float cimport LDBL_MIN
from libc.math cimport INFINITY, atanl, erfcl, expl, fabsl, fmaxl, frexpl, ldexpl, sqrtl

from allocdom._cpu.options.rows cimport GELU, LAYER_NORM, RELU, SILU, SOFTMAX, STRIP, Rows

ctypedef long double real

cdef real ROOT_OF_HALF = sqrtl(0.5), ROOT_OF_8_OVER_PI = sqrtl(2 / atanl(1)), CUBIC_TERM = <real>44715 / 1000000


cdef real activated(real x, int function) noexcept nogil:
    if x == -INFINITY or function == RELU:
        return 0 if x < 0 else x
    if function == GELU:
        return x / 2 * erfcl(-x * ROOT_OF_HALF)
    cdef real argument = x if function == SILU else ROOT_OF_8_OVER_PI * x * (1 + CUBIC_TERM * x * x)
    if argument > 0:
        return x / (1 + expl(-argument))
    cdef real root = expl(argument / 2)  # Its square may underflow where the result does not.
    return x * root * root / (1 + root * root)


cdef void softmax(real* target, const real* source, Py_ssize_t length, Py_ssize_t step) noexcept nogil:
    cdef real top = -INFINITY, total = 0
    cdef Py_ssize_t i
    for i in range(length):
        top = fmaxl(top, source[i * step])
    for i in range(length):
        target[i * step] = expl(source[i * step] - top)
        total += target[i * step]
    for i in range(length):
        target[i * step] /= total


cdef void normalize(Rows* rows, real* target, const real* source) noexcept nogil:
    """The row is first scaled by a power of two, so that its squares stay in range."""
    cdef real largest = ldexpl(sqrtl(rows.epsilon), -40), mean, square = 0
    cdef Py_ssize_t length = rows.length, i
    cdef int exponent = 0, _pass
    for i in range(length):
        largest = fmaxl(largest, fabsl(source[i]))
    frexpl(largest, &exponent)
    for i in range(length):
        target[i] = ldexpl(source[i], -exponent)
    for _pass in range(2 if rows.function == LAYER_NORM else 0):  # The second removes what rounding left of the mean.
        mean = 0
        for i in range(length):
            mean += target[i]
        for i in range(length):
            target[i] -= mean / length
    for i in range(length):
        square += target[i] * target[i]
    cdef real epsilon = fmaxl(ldexpl(rows.epsilon, -2 * exponent), LDBL_MIN) if rows.epsilon else 0
    cdef real root = sqrtl(square / length + epsilon)
    for i in range(length):
        target[i] = target[i] / root * ((<real*>rows.weight)[i] if rows.weight else 1)
        if rows.bias:
            target[i] += (<real*>rows.bias)[i]


cdef void transform_long_doubles(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Rows* rows = <Rows*>context
    cdef Py_ssize_t strips = (rows.columns + STRIP - 1) // STRIP, row, first, i
    for row in range(start, stop):
        if rows.columns > 1:
            first = row // strips * rows.length * rows.columns
            for i in range(row % strips * STRIP, min((row % strips + 1) * STRIP, rows.columns)):
                softmax(<real*>rows.target + first + i, <real*>rows.source + first + i, rows.length, rows.columns)
            continue
        target = <real*>(rows.target + row * rows.target_stride)
        source = <real*>(rows.source + row * rows.source_stride)
        if rows.function == SOFTMAX:
            softmax(target, source, rows.length, 1)
        elif rows.function > SOFTMAX:
            normalize(rows, target, source)
        else:
            for i in range(min(rows.length, rows.total - row * rows.length)):
                target[i] = activated(source[i], rows.function)

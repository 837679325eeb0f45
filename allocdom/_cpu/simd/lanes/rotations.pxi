# Plane rotations across a batch. Include lanes.pxi first.
#
# Their arguments are squared, so scale the matrix first. A lane with nothing to do gets exactly the identity. That
# keeps its bits, but for the sign of a zero, however long its neighbours go on.

cdef extern from "rounding.h" nogil:
    vec rounded(vec product)

# It takes (x, y) to (c x + s y, c y - s x).
cdef struct Rotation:
    vec c
    vec s


cdef inline vec smallest_square() noexcept nogil:
    """A square below this counts as zero."""
    return power_of_two(splat(4 - MAX_EXPONENT))


cdef inline vec with_sign_of(vec value, vec other) noexcept nogil:
    """-value where `other` is negative. Both zeros count as positive."""
    return if_less(other, splat(0), -value, value)


cdef inline Rotation givens_rotation(vec x, vec y, vec* length) noexcept nogil:
    """It takes (x, y) to (length, 0). Where y is too small to square, it is the identity."""
    cdef vec needed = rounded(y * y), square = needed + x * x, least = smallest_square()
    cdef vec root = vec_sqrt(square), inverse = splat(1) / square  # Neither waits for the other.
    length[0] = if_less(least, needed, root, x)
    return Rotation(
        if_less(least, needed, x * inverse * root, splat(1)), if_less(least, needed, y * inverse * root, splat(0))
    )


cdef inline Rotation jacobi_rotation(vec first, vec coupling, vec second, vec* change) noexcept nogil:
    """The smallest rotation that makes [[first, coupling], [coupling, second]] diagonal.

    The diagonal becomes `first + change` and `second - change`. Where `coupling` is too small to square, it is the
    identity.
    """
    cdef vec half_gap = splat(0.5) * (first - second), needed = rounded(coupling * coupling)
    cdef vec least = smallest_square()
    cdef vec radius = vec_sqrt(needed + half_gap * half_gap), adjacent = absolute(half_gap) + radius
    cdef vec opposite = with_sign_of(coupling, half_gap), inverse = splat(1) / vec_sqrt(needed + adjacent * adjacent)
    change[0] = if_less(least, needed, opposite * (coupling / adjacent), splat(0))
    return Rotation(
        if_less(least, needed, adjacent * inverse, splat(1)), if_less(least, needed, opposite * inverse, splat(0))
    )


cdef inline void rotate(Rotation rotation, vec* x, vec* y, index length) noexcept nogil:
    """Two contiguous lines. A complex element counts as two."""
    cdef vec first, second
    cdef index i
    for i in range(length):
        first, second = x[i], y[i]
        x[i] = rotation.c * first + rounded(rotation.s * second)
        y[i] = rotation.c * second - rounded(rotation.s * first)

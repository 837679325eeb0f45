# Arithmetic on vectors of numbers as they are stored: real, or in `reals` real and imaginary by turns.

cdef inline vec times_i(vec v) noexcept nogil:
    return swap_blocks(v, 1) * even_blocks(splat(-1), splat(1), 1)


cdef inline vec less_multiple(vec total, vec v, real re, real im, int reals) noexcept nogil:
    """total - v * (re + i * im)."""
    total -= v * splat(re)
    return total if reals == 1 else total - times_i(v) * splat(im)


cdef inline vec quotient(vec v, real re, real im, int reals) noexcept nogil:
    if reals == 1:
        return v / splat(re)
    cdef vec scale = unit_scale(splat(<real>max(fabs(re), fabs(im))))  # so that the squares stay in range
    re, im, v = re * lane_of(scale, 0), im * lane_of(scale, 0), v * scale
    return (v * splat(re) - times_i(v) * splat(im)) / splat(re * re + im * im)


cdef inline vec sum_pairs(vec v) noexcept nogil:
    """Of the complex numbers in a vector, in each pair of lanes."""
    cdef int level
    for level in range(3):
        if 8 >> level < WIDTH:
            v = v + swap_blocks(v, 8 >> level)
    return v


cdef inline real imaginary_part(const real* number, int reals) noexcept nogil:
    return number[1] if reals == 2 else 0

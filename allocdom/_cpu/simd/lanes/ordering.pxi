# Sorting values with their vectors, and the sign convention, across a batch. Include lanes.pxi first.
#
# Each lane has an order of its own. So values are ranked, and each place of the result picks the one of its rank.

cdef inline void rank_values(vec* values, index count, bint descending, vec* ranks) noexcept nogil:
    """Each value's place in sorted order, from 0. Equal values keep their order."""
    cdef vec rank, passes
    cdef index i, j
    for i in range(count):
        rank = splat(<real>i)
        for j in range(i):
            if descending:
                passes = if_less(values[j], values[i], splat(1), splat(0))
            else:
                passes = if_less(values[i], values[j], splat(1), splat(0))
            rank -= passes
            ranks[j] += passes
        ranks[i] = rank


cdef inline void pick_some(
    vec* lines, index stride, vec* ranks, index count, vec rank, vec* target, index step, int length
) noexcept nogil:
    cdef vec chosen[8]
    cdef vec its_rank
    cdef index line
    cdef int i
    for i in range(length):
        chosen[i] = splat(<real>NAN)
    for line in range(count):
        its_rank = ranks[line]
        for i in range(length):
            chosen[i] = if_equal(its_rank, rank, lines[line * stride + i], chosen[i])
    for i in range(length):
        target[i * step] = chosen[i]


cdef inline void pick_line(
    vec* lines, index stride, vec* ranks, index count, index rank, vec* target, index step, index length
) noexcept nogil:
    """Of `count` contiguous lines, `stride` apart, copies the one with this rank. A lane that has none gets NaN.

    `step` is the distance between the target's elements.
    """
    cdef vec wanted = splat(<real>rank)
    while length >= 8:
        pick_some(lines, stride, ranks, count, wanted, target, step, 8)
        lines, target, length = lines + 8, target + 8 * step, length - 8
    if length & 4:
        pick_some(lines, stride, ranks, count, wanted, target, step, 4)
        lines, target = lines + 4, target + 4 * step
    if length & 3 == 3:
        pick_some(lines, stride, ranks, count, wanted, target, step, 3)
    elif length & 3 == 2:
        pick_some(lines, stride, ranks, count, wanted, target, step, 2)
    elif length & 3 == 1:
        pick_some(lines, stride, ranks, count, wanted, target, step, 1)


cdef inline vec fix_real_sign(vec* x, index stride, index length) noexcept nogil:
    cdef vec pivot = x[0], largest = absolute(pivot), size
    cdef index i
    for i in range(1, length):
        size = absolute(x[i * stride])
        pivot, largest = if_less(largest, size, x[i * stride], pivot), larger(largest, size)
    cdef vec sign = if_less(pivot, splat(0), splat(-1), splat(1))
    for i in range(length):
        x[i * stride] = x[i * stride] * sign + splat(0)
    return sign


cdef inline cvec fix_phase(cvec* x, index stride, index length) noexcept nogil:
    cdef vec scale = splat(0), largest = splat(0), runner_up = splat(0), place = splat(-1), size
    cdef cvec pivot = cvec(splat(1), splat(0)), element
    cdef index i
    for i in range(length):
        scale = larger(scale, largest_part(x[i * stride]))
    scale = unit_scale(scale)
    for i in range(length):
        element = scaled(x[i * stride], scale)
        size = element.re * element.re + element.im * element.im
        pivot = cvec(if_less(largest, size, element.re, pivot.re), if_less(largest, size, element.im, pivot.im))
        place = if_less(largest, size, splat(<real>i), place)
        runner_up, largest = larger(runner_up, smaller(largest, size)), larger(largest, size)
    size = vec_sqrt(largest)
    cdef cvec phase = scaled(conjugated(pivot, True), if_less(splat(0), size, splat(1) / size, splat(1)))
    # Turning rounds the magnitudes. In a near tie, the margin keeps the chosen entry the largest.
    size = larger(size, vec_sqrt(runner_up) * splat(1 + 5 * EPSILON)) / scale
    for i in range(length):
        element = product(x[i * stride], phase)
        x[i * stride] = cvec(
            if_equal(place, splat(<real>i), size, element.re + splat(0)),
            if_equal(place, splat(<real>i), splat(0), element.im + splat(0)),
        )
    return phase


cdef inline number fix_sign(number* x, index stride, index length) noexcept nogil:
    """Makes a vector's first entry of largest magnitude real and positive, and its zeros positive too.

    Returns the factor that it was multiplied by.
    """
    if number is vec:
        return fix_real_sign(x, stride, length)
    else:
        return fix_phase(x, stride, length)

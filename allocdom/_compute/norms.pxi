# Layer and RMS normalization. The target may be the source.

cdef inline void moments(const real* source, index length, real centre, double* mean, double* square) noexcept nogil:
    """The means of x - centre and of its square."""
    cdef vec sums[4]
    cdef vec squares[4]
    cdef vec value
    cdef index i = 0, stop
    cdef int v
    cdef double share = 1.0 / length
    mean[0] = square[0] = 0
    while i < length:
        stop = min(i + BLOCK, length)
        for v in range(4):
            sums[v] = squares[v] = splat(0)
        while i + 4 * WIDTH <= stop:
            for v in range(4):
                value = load(source + i + v * WIDTH) - splat(centre)
                sums[v], squares[v] = sums[v] + value, squares[v] + value * value
            i += 4 * WIDTH
        while i < stop:
            value = load_or(source + i, stop - i, splat(centre)) - splat(centre)
            sums[0], squares[0] = sums[0] + value, squares[0] + value * value
            i += WIDTH
        mean[0] += sum_lanes(sums[0] + sums[1] + (sums[2] + sums[3]))
        square[0] += sum_lanes(squares[0] + squares[1] + (squares[2] + squares[3]))
    mean[0], square[0] = mean[0] * share, square[0] * share


cdef inline void normalize_lanes(
    Rows* rows, real* target, const real* source, index i, int count, vec centre, vec shift, vec scale
) noexcept nogil:
    cdef vec value = (load_first(source + i, count) - centre - shift) * scale
    if rows.weight:
        value *= load_first(<real*>rows.weight + i, count)
    if rows.bias:
        value += load_first(<real*>rows.bias + i, count)
    store_first(target + i, value, count)


cdef void normalize_row(Rows* given, real* target, const real* source, index length) noexcept nogil:
    cdef Rows rows = given[0]
    cdef double mean, square
    cdef real centre = 0
    cdef index i = 0
    if rows.function == LAYER_NORM:
        # The second pass finds what rounding left out of the mean, which matters under a large offset.
        moments(source, length, 0, &mean, &square)
        centre = <real>mean
        moments(source, length, centre, &mean, &square)
        square = 0 if square < mean * mean else square - mean * mean
    else:
        moments(source, length, 0, &mean, &square)
        mean = 0
    cdef vec scale = splat(<real>1 / real_sqrt(<real>(square + rows.epsilon)))
    while i + WIDTH <= length:
        normalize_lanes(&rows, target, source, i, WIDTH, splat(centre), splat(<real>mean), scale)
        i += WIDTH
    if i < length:
        normalize_lanes(&rows, target, source, i, length - i, splat(centre), splat(<real>mean), scale)


cdef void normalize_across(Rows* rows, vec* x, index length) noexcept nogil:
    """The same in place, with one short row in each lane."""
    cdef vec count = splat(<real>length), mean, square = splat(0), value
    cdef index i
    cdef int _round
    for _round in range(2 if rows.function == LAYER_NORM else 0):
        mean = splat(0)
        for i in range(length):
            mean += x[i]
        mean /= count
        for i in range(length):
            x[i] -= mean
    for i in range(length):
        square += x[i] * x[i]
    cdef vec scale = splat(1) / vec_sqrt(square / count + splat(<real>rows.epsilon))
    for i in range(length):
        value = x[i] * scale
        if rows.weight:
            value *= splat((<real*>rows.weight)[i])
        x[i] = value + splat((<real*>rows.bias)[i]) if rows.bias else value

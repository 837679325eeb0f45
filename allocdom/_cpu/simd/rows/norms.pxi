# Layer and RMS normalization. The target may be the source.

# A row becomes (x - centre - shift) * scale. The shift is what rounding left out of the mean.
cdef struct Norm:
    real centre, shift, scale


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


cdef inline Norm measure_row(Rows* rows, const real* source, index length) noexcept nogil:
    cdef double mean, square
    cdef real centre = 0, shift = 0
    if rows.function == RMS_NORM:
        moments(source, length, 0, &mean, &square)  # Inlined apart, it does not add up the mean.
    else:
        moments(source, length, 0, &mean, &square)
        centre = <real>mean
        shift = <real>(mean - centre)
        if not 9 * mean * mean <= square < INFINITY:  # Under an offset, the variance would cancel.
            moments(source, length, centre, &mean, &square)
            shift = <real>mean
        square = 0 if square < mean * mean else square - mean * mean
    return Norm(centre, shift, <real>1 / real_sqrt(<real>(square + rows.epsilon)))


cdef inline void normalize_lanes(
    Rows* rows, real* target, const real* source, index i, int count, Norm norm
) noexcept nogil:
    cdef vec value = (load_first(source + i, count) - splat(norm.centre) - splat(norm.shift)) * splat(norm.scale)
    if rows.weight:
        value *= load_first(<real*>rows.weight + i, count)
    if rows.bias:
        value += load_first(<real*>rows.bias + i, count)
    store_first(target + i, value, count)


cdef void normalize_rows(Rows* given, char* target, char* source, index count) noexcept nogil:
    """Each row is measured one turn ahead, so that nothing waits for its sums and its root."""
    cdef Rows rows = given[0]
    cdef index row, i
    cdef Norm norm, following = Norm(0, 0, 0)
    for row in range(-1, count):
        norm, i = following, 0
        if row + 1 < count:
            following = measure_row(&rows, <real*>(source + (row + 1) * rows.source_stride), rows.length)
        if row < 0:
            continue
        line, result = <real*>(source + row * rows.source_stride), <real*>(target + row * rows.target_stride)
        while i + WIDTH <= rows.length:
            prefetch(<char*>(line + i) + 2 * rows.source_stride)
            normalize_lanes(&rows, result, line, i, WIDTH, norm)
            i += WIDTH
        if i < rows.length:
            normalize_lanes(&rows, result, line, i, rows.length - i, norm)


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

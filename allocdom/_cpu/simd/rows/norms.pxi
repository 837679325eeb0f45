# Layer and RMS normalization. The target may be the source.

# If a row's mean square lies between these, none of its sums has overflowed, and what has underflowed does not matter.
cdef extern from *:
    const double LEAST_SQUARE "(REAL_BITS == 32 ? 0x1p-50 : 0x1p-800)"
    const double MOST_SQUARE "(REAL_BITS == 32 ? 0x1p100 : 0x1p900)"
    const double LEAST_NORMAL "(REAL_BITS == 32 ? 0x1p-126 : 0x1p-1022)"

# The means of x - centre and of its square.
cdef struct Moments:
    double mean, square

# A row becomes (x - centre - shift) * scale. The shift is what rounding left out of the mean.
cdef struct Norm:
    real centre, shift, scale

# A row that is ready to be written.
cdef struct Output:
    real* target
    const real* source
    Norm norm


cdef inline void write_lanes(Rows* rows, Output* row, index i, int count, bint centred) noexcept nogil:
    cdef vec value = load_first(row.source + i, count)
    if centred:
        value = value - splat(row.norm.centre) - splat(row.norm.shift)
    value *= splat(row.norm.scale)
    if rows.weight:
        value *= load_first(<real*>rows.weight + i, count)
    if centred and rows.bias:
        value += load_first(<real*>rows.bias + i, count)
    store_first(row.target + i, value, count)


cdef void write_row(Rows* given, Output row) noexcept nogil:
    cdef Rows rows = given[0]
    cdef index i = 0
    while i + WIDTH <= rows.length:
        write_lanes(&rows, &row, i, WIDTH, True)
        i += WIDTH
    if i < rows.length:
        write_lanes(&rows, &row, i, rows.length - i, True)


cdef inline Moments measure(
    Rows* rows, const real* source, real centre, Output* earlier, bint centred
) noexcept nogil:
    """Also writes the `earlier` row, unless that is NULL, so that the memory is read and written at the same time."""
    cdef vec sums[4]
    cdef vec squares[4]
    cdef vec value
    cdef double total = 0, total_of_squares = 0
    cdef index i = 0, stop
    cdef int v
    while i < rows.length:
        stop = min(i + BLOCK, rows.length)
        for v in range(4):
            sums[v] = squares[v] = splat(0)
        while i + 4 * WIDTH <= stop:
            for v in range(4):
                value = load(source + i) - splat(centre)
                sums[v], squares[v] = sums[v] + value, squares[v] + value * value
                if earlier:
                    write_lanes(rows, earlier, i, WIDTH, centred)
                i += WIDTH
        while i < stop:
            value = load_or(source + i, stop - i, splat(centre)) - splat(centre)
            sums[0], squares[0] = sums[0] + value, squares[0] + value * value
            if earlier:
                write_lanes(rows, earlier, i, lanes_in(stop - i), centred)
            i += WIDTH
        total += sum_lanes(sums[0] + sums[1] + (sums[2] + sums[3])) if centred else 0
        total_of_squares += sum_lanes(squares[0] + squares[1] + (squares[2] + squares[3]))
    # Multiplying by a reciprocal would leave a constant row some variance.
    return Moments(total / rows.length, total_of_squares / rows.length)


cdef Moments measure_alone(Rows* rows, const real* source, real centre) noexcept nogil:
    return measure(rows, source, centre, NULL, True)


cdef inline Norm norm_of(Rows* rows, const real* source, Moments found, bint centred, double epsilon) noexcept nogil:
    cdef real centre = 0, shift = 0
    cdef double variance = found.square
    if centred:
        centre = <real>found.mean
        shift = <real>(found.mean - centre)
        if 9 * found.mean * found.mean >= found.square:  # Under an offset, the variance would cancel.
            found = measure_alone(rows, source, centre)
            shift = <real>found.mean
        variance = 0 if found.square < found.mean * found.mean else found.square - found.mean * found.mean
    return Norm(centre, shift, <real>1 / real_sqrt(<real>(variance + epsilon)))


cdef inline vec rescaling_factor(vec largest, double epsilon) noexcept nogil:
    """A power of two that takes the largest magnitude near to 1, short of making epsilon overflow when it follows."""
    return unit_scale(larger(largest, splat(<real>ldexp(sqrt(epsilon), -40))))


cdef void normalize_rescaled(Rows* rows, real* target, const real* source) noexcept nogil:
    """For a row whose squares would overflow or underflow. Scaling x and the root of epsilon alike changes nothing."""
    cdef vec largest = splat(0)
    cdef index i = 0
    while i < rows.length:
        largest = larger(largest, absolute(load_first(source + i, lanes_in(rows.length - i))))
        i += WIDTH
    cdef real factor = lane_of(rescaling_factor(largest_lane(largest), rows.epsilon), 0)
    cdef double epsilon = max(rows.epsilon * factor * factor, LEAST_NORMAL) if rows.epsilon else 0
    scale_row(target, source, rows.length, splat(factor))
    cdef Norm norm = norm_of(rows, target, measure_alone(rows, target, 0), rows.function == LAYER_NORM, epsilon)
    write_row(rows, Output(target, target, norm))


cdef inline void normalize_in_turn(Rows* given, char* target, char* source, index count, bint centred) noexcept nogil:
    """Each row is measured while the one before it is written."""
    cdef Rows rows = given[0]
    cdef double epsilon = max(rows.epsilon, LEAST_NORMAL) if rows.epsilon else 0  # A constant row must give zeros.
    cdef Output ready = Output(NULL, NULL, Norm(0, 0, 0))
    cdef Moments found
    cdef index row
    for row in range(count):
        line, result = <real*>(source + row * rows.source_stride), <real*>(target + row * rows.target_stride)
        found = measure(&rows, line, 0, &ready, centred) if ready.target else measure_alone(given, line, 0)
        if unlikely(not LEAST_SQUARE <= found.square <= MOST_SQUARE - epsilon):
            normalize_rescaled(given, result, line)
            ready.target = NULL
        else:
            ready = Output(result, line, norm_of(given, line, found, centred, epsilon))
    if ready.target:
        write_row(given, ready)


cdef void normalize_rows(Rows* rows, char* target, char* source, index count) noexcept nogil:
    if rows.function == LAYER_NORM:
        normalize_in_turn(rows, target, source, count, True)
    else:
        normalize_in_turn(rows, target, source, count, False)


cdef inline bint has_usual_epsilon(Rows* rows) noexcept nogil:
    """One that `normalize_across` can hold in a vector."""
    return rows.epsilon == 0 or LEAST_NORMAL <= rows.epsilon <= MOST_SQUARE


cdef void normalize_across(Rows* rows, vec* x, index length) noexcept nogil:
    """The same in place, with one short row in each lane. Every row is rescaled, which is exact."""
    cdef vec count = splat(<real>length), largest = splat(0), sums = splat(0), squares = splat(0), value
    cdef vec centre, shift = splat(0)
    cdef index i
    for i in range(length):
        largest = larger(largest, absolute(x[i]))
    cdef vec factor = rescaling_factor(largest, rows.epsilon)
    cdef vec epsilon = splat(<real>rows.epsilon) * factor * factor
    epsilon = larger(epsilon, splat(<real>LEAST_NORMAL if rows.epsilon else 0))
    for i in range(length):
        x[i] *= factor
        sums += x[i]
    if rows.function == LAYER_NORM:
        centre = sums / count
        for i in range(length):
            x[i] -= centre
            shift += x[i]
        shift /= count
    for i in range(length):
        x[i] -= shift
        squares += x[i] * x[i]
    cdef vec scale = splat(1) / vec_sqrt(squares / count + epsilon)
    for i in range(length):
        value = x[i] * scale
        if rows.weight:
            value *= splat((<real*>rows.weight)[i])
        x[i] = value + splat((<real*>rows.bias)[i]) if rows.bias else value

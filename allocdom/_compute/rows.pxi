# Fused kernels on contiguous rows. The target may be the source.

cdef enum:
    BLOCK = 2048  # sums move into a double this often, so that their error does not grow with the row


cdef inline vec activated(vec x, int function) noexcept nogil:
    if function == RELU:
        return if_less(x, splat(0), splat(0), x)
    if function == SILU:
        return times_sigmoid(x, x)
    return gelu_exact(x) if function == GELU else gelu_tanh(x)


cdef inline void activate(real* target, const real* source, index length, int function) noexcept nogil:
    cdef index i = 0
    cdef vec values[4]
    cdef int v
    while i + 4 * WIDTH <= length:  # Four chains at once, because each is long and the processor looks little ahead.
        for v in range(4):
            values[v] = activated(load(source + i + v * WIDTH), function)
        for v in range(4):
            store(target + i + v * WIDTH, values[v])
        i += 4 * WIDTH
    while i < length:
        store_first(target + i, activated(load_first(source + i, lanes_in(length - i)), function), lanes_in(length - i))
        i += WIDTH


cdef inline vec load_or(const real* source, index left, vec filler) noexcept nogil:
    return if_less(lane_numbers(), splat(<real>lanes_in(left)), load_first(source, lanes_in(left)), filler)


cdef void softmax_row(real* target, const real* source, index length) noexcept nogil:
    cdef index whole = first_vector(length - 1), i = 0
    cdef vec last = load_or(source + whole, length - whole, splat(-<real>INFINITY)), top = last, value, sums
    cdef vec values[4]
    cdef double total = 0
    cdef int level, v
    while i + 4 * WIDTH <= whole:
        value = larger(load(source + i), load(source + i + WIDTH))
        top = larger(top, larger(value, larger(load(source + i + 2 * WIDTH), load(source + i + 3 * WIDTH))))
        i += 4 * WIDTH
    while i < whole:
        top = larger(top, load(source + i))
        i += WIDTH
    for level in range(4):
        if 8 >> level < WIDTH:
            top = larger(top, swap_blocks(top, 8 >> level))
    sums = last = decay(last - top)
    i = 0
    while i + 4 * WIDTH <= whole:
        for v in range(4):
            values[v] = decay(load(source + i + v * WIDTH) - top)
        for v in range(4):
            store(target + i + v * WIDTH, values[v])
        sums += values[0] + values[1] + (values[2] + values[3])
        i += 4 * WIDTH
        if i % BLOCK == 0:
            total, sums = total + sum_lanes(sums), splat(0)
    while i < whole:
        value = decay(load(source + i) - top)
        store(target + i, value)
        sums += value
        i += WIDTH
    value = splat(<real>(1 / (total + sum_lanes(sums))))
    i = 0
    while i < whole:
        store(target + i, load(target + i) * value)
        i += WIDTH
    store_first(target + whole, last * value, length - whole)


cdef void softmax_columns(real* target, const real* source, index stride, index length, index columns) noexcept nogil:
    """Down the rows of a strip of at most STRIP columns."""
    cdef vec top[STRIP]
    cdef vec sums[STRIP]
    cdef vec lost[STRIP]
    cdef vec value, total
    cdef index vectors = (columns + WIDTH - 1) // WIDTH, i, v
    for v in range(vectors):
        top[v], sums[v], lost[v] = splat(-<real>INFINITY), splat(0), splat(0)
    for i in range(length):
        for v in range(vectors):
            top[v] = larger(top[v], load_first(source + i * stride + v * WIDTH, lanes_in(columns - v * WIDTH)))
    for i in range(length):
        for v in range(vectors):
            value = decay(load_first(source + i * stride + v * WIDTH, lanes_in(columns - v * WIDTH)) - top[v])
            store_first(target + i * stride + v * WIDTH, value, lanes_in(columns - v * WIDTH))
            value -= lost[v]  # Kahan's summation
            total = sums[v] + value
            sums[v], lost[v] = total, total - sums[v] - value
    for v in range(vectors):
        sums[v] = splat(1) / sums[v]
    for i in range(length):
        for v in range(vectors):
            value = load_first(target + i * stride + v * WIDTH, lanes_in(columns - v * WIDTH))
            store_first(target + i * stride + v * WIDTH, value * sums[v], lanes_in(columns - v * WIDTH))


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


cdef void transform_row(Rows* rows, real* target, const real* source, index length) noexcept nogil:
    if rows.function == SOFTMAX:
        softmax_row(target, source, length)
    elif rows.function == LAYER_NORM or rows.function == RMS_NORM:
        normalize_row(rows, target, source, length)
    elif rows.function == RELU:
        activate(target, source, length, RELU)
    elif rows.function == SILU:
        activate(target, source, length, SILU)
    elif rows.function == GELU:
        activate(target, source, length, GELU)
    else:
        activate(target, source, length, GELU_TANH)


cdef void transform_rows(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Rows* rows = <Rows*>context
    cdef index strips = (rows.columns + STRIP - 1) // STRIP, row, length, offset
    cdef char* source
    cdef char* target
    for row in range(start, stop):
        if rows.columns > 1:
            offset = row // strips * rows.length * rows.columns + row % strips * STRIP
            length = min(<index>STRIP, rows.columns - row % strips * STRIP)
            softmax_columns(<real*>rows.target + offset, <real*>rows.source + offset, rows.columns, rows.length, length)
            continue
        source, target = rows.source + row * rows.source_stride, rows.target + row * rows.target_stride
        length = min(rows.length, rows.total - row * rows.length)
        if rows.storage == AS_COMPUTED:
            transform_row(rows, <real*>target, <real*>source, length)
        else:
            widen(<real*>workspace, <uint16_t*>source, length, rows.storage)
            transform_row(rows, <real*>workspace, <real*>workspace, length)
            narrow(<uint16_t*>target, <real*>workspace, length, rows.storage)


cdef inline vec combined(vec a, vec b, int function) noexcept nogil:
    return a + b if function == ADD else a - b if function == SUBTRACT else a * b


cdef inline void combine_line(real* target, const real* a, const real* b, index length, int function) noexcept nogil:
    cdef index i = 0
    while i + WIDTH <= length:
        store(target + i, combined(load(a + i), load(b + i), function))
        i += WIDTH
    if i < length:
        store_first(
            target + i, combined(load_first(a + i, length - i), load_first(b + i, length - i), function), length - i
        )


cdef void combine_rows(void* context, index start, index stop, void* workspace) noexcept nogil:
    """Arithmetic between the source and `weight`."""
    cdef Rows rows = (<Rows*>context)[0]
    cdef index row
    for row in range(start, stop):
        combine_line(
            <real*>(rows.target + row * rows.target_stride), <real*>(rows.source + row * rows.source_stride),
            <real*>(rows.weight + row * rows.weight_stride), min(rows.length, rows.total - row * rows.length),
            rows.function,
        )

# Softmax. The target may be the source.

cdef void softmax_row(real* target, const real* source, index length) noexcept nogil:
    cdef index whole = first_vector(length - 1), i = 0
    cdef vec last = load_or(source + whole, length - whole, splat(-<real>INFINITY)), top = last, value, sums
    cdef vec values[4]
    cdef double total = 0
    cdef int v
    while i + 4 * WIDTH <= whole:
        value = larger(load(source + i), load(source + i + WIDTH))
        top = larger(top, larger(value, larger(load(source + i + 2 * WIDTH), load(source + i + 3 * WIDTH))))
        i += 4 * WIDTH
    while i < whole:
        top = larger(top, load(source + i))
        i += WIDTH
    top = largest_lane(top)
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

# Softmax. The target may be the source.

cdef inline vec largest_in_row(const real* source, index length) noexcept nogil:
    cdef index whole = first_vector(length - 1), i = 0
    cdef vec top = load_or(source + whole, length - whole, splat(-<real>INFINITY)), value
    while i + 4 * WIDTH <= whole:
        value = larger(load(source + i), load(source + i + WIDTH))
        top = larger(top, larger(value, larger(load(source + i + 2 * WIDTH), load(source + i + 3 * WIDTH))))
        i += 4 * WIDTH
    while i < whole:
        top = larger(top, load(source + i))
        i += WIDTH
    return largest_lane(top)


cdef inline double exponentiate_row(
    real* target, const real* source, index length, vec top, char* ahead
) noexcept nogil:
    """Returns the sum. As many bytes from `ahead` are fetched meanwhile."""
    cdef index i = 0
    cdef vec values[4]
    cdef vec sums = splat(0), value
    cdef double total = 0
    cdef int v
    while i + 4 * WIDTH <= length:
        for v in range(4):
            prefetch(<real*>ahead + i + v * WIDTH)
            values[v] = exp_of_negative(load(source + i + v * WIDTH) - top)
        for v in range(4):
            store(target + i + v * WIDTH, values[v])
        sums += values[0] + values[1] + (values[2] + values[3])
        i += 4 * WIDTH
        if i % BLOCK == 0:
            total, sums = total + sum_lanes(sums), splat(0)
    while i < length:
        value = exp_of_negative(load_or(source + i, length - i, splat(-<real>INFINITY)) - top)
        store_first(target + i, value, lanes_in(length - i))
        sums += value
        i += WIDTH
    return total + sum_lanes(sums)


cdef inline void scale_row(real* target, const real* source, index length, vec factor) noexcept nogil:
    cdef index i = 0
    cdef int v
    while i + 4 * WIDTH <= length:
        for v in range(4):
            store(target + i + v * WIDTH, load(source + i + v * WIDTH) * factor)
        i += 4 * WIDTH
    while i < length:
        store_first(target + i, load_first(source + i, lanes_in(length - i)) * factor, lanes_in(length - i))
        i += WIDTH


cdef void softmax_rows(Rows* given, char* target, char* source, index count) noexcept nogil:
    """The next row's largest number is found while this one's sum is divided by."""
    cdef Rows rows = given[0]
    cdef vec top = largest_in_row(<real*>source, rows.length), factor
    cdef index row
    for row in range(count):
        following = source + rows.source_stride
        factor = splat(<real>(1 / exponentiate_row(<real*>target, <real*>source, rows.length, top, following)))
        if row + 1 < count:
            top = largest_in_row(<real*>following, rows.length)
        scale_row(<real*>target, <real*>target, rows.length, factor)
        source, target = following, target + rows.target_stride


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
            value = load_first(source + i * stride + v * WIDTH, lanes_in(columns - v * WIDTH))
            value = exp_of_negative(value - top[v])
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

# Products so narrow that a vector holds several rows of the left factor, and of the result.

cdef enum:
    NARROW_FROM_ROWS = 32  # in all; fewer are not worth the set-up


cdef inline ivec lanes_over(index divisor) noexcept nogil:
    return truncated((lane_numbers() + splat(0.5)) / splat(<real>divisor))


cdef inline void multiply_rows(
    const real* a, vec* lines, ivec* picks, real* c, index rows, index columns, int depth
) noexcept nogil:
    cdef vec left = load_first(a, rows * depth), total = splat(0)
    cdef int k
    for k in range(depth):  # in a tile's order, so that the two give the same bits
        total += picked(left, picks[k]) * lines[k]
    store_first(c, total, rows * columns)


cdef inline void multiply_to_depth(
    Product* product, const real* a, const real* b, real* c, index rows, index columns, index joined, int depth
) noexcept nogil:
    """Takes `joined` matrices at a time. `depth` is a constant wherever this is inlined."""
    cdef Product p = product[0]
    cdef index together = WIDTH // max(columns, depth), reach = (joined - 1) * p.b_step + columns, _matrix, i
    cdef ivec row_of = lanes_over(columns), column_of = truncated(lane_numbers()) - row_of * splat_whole(columns)
    cdef ivec source_of = column_of + lanes_over(rows * columns) * splat_whole(p.b_step if joined > 1 else 0)
    cdef index before_last = (rows * joined - 1) // together * together, last = rows * joined - before_last
    cdef ivec picks[8]
    cdef vec lines[8]
    cdef int k
    for k in range(depth):
        picks[k] = row_of * splat_whole(depth) + splat_whole(k)
    for _matrix in range(p.count // joined):
        for k in range(depth):
            lines[k] = picked(load_first(b + k * p.b_row, reach), source_of)
        i = 0
        while i < before_last:
            multiply_rows(a + i * depth, lines, picks, c + i * columns, together, columns, depth)
            i += together
        multiply_rows(a + i * depth, lines, picks, c + i * columns, last, columns, depth)
        a, b, c = a + joined * p.a_step, b + joined * p.b_step, c + joined * p.c_step


cdef void multiply_joined(
    Product* p, const real* a, const real* b, real* c, index rows, index columns, index joined
) noexcept nogil:
    if p.depth == 2:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 2)
    elif p.depth == 3:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 3)
    elif p.depth == 4:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 4)
    elif p.depth == 5 and WIDTH == 16:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 5)
    elif p.depth == 6 and WIDTH == 16:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 6)
    elif p.depth == 7 and WIDTH == 16:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 7)
    elif p.depth == 8 and WIDTH == 16:
        multiply_to_depth(p, a, b, c, rows, columns, joined, 8)


cdef inline bint is_narrow(Product* p, index rows, index columns) noexcept nogil:
    return (
        WIDTH >= 8 and p.count * rows >= NARROW_FROM_ROWS and 2 * columns <= WIDTH and 2 <= p.depth <= WIDTH // 2
        and p.alpha == 1 and p.beta == 0 and p.a_row == p.depth and p.a_column == 1 and p.c_row == columns
    )


cdef void multiply_narrow(Product p, const real* a, const real* b, real* c, index rows, index columns) noexcept nogil:
    cdef bint packed = p.a_step == rows * p.depth and p.b_step == p.depth * columns and p.c_step == rows * columns
    cdef index joined = max(WIDTH // max(rows * max(columns, p.depth), p.b_step), 1) if packed else 1
    cdef index done = p.count - p.count % joined
    multiply_joined(&p, a, b, c, rows, columns, joined)
    if done < p.count:
        p.count -= done
        multiply_joined(&p, a + done * p.a_step, b + done * p.b_step, c + done * p.c_step, rows, columns, 1)

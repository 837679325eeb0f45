# Products so narrow that a vector holds several rows of the left factor, and of the result.

cdef enum:
    NARROW_FROM_ROWS = 32  # in all; fewer are not worth the set-up


cdef inline void multiply_to_depth(
    Product* product, const real* a, const real* b, real* c, index rows, index columns, int depth
) noexcept nogil:
    """`depth` is a constant wherever this is inlined."""
    cdef Product p = product[0]
    cdef index together = WIDTH // max(columns, depth), _matrix, i, height
    cdef ivec row_of = truncated((lane_numbers() + splat(0.5)) / splat(<real>columns))
    cdef ivec column_of = truncated(lane_numbers()) - row_of * splat_whole(columns)
    cdef ivec picks[8]
    cdef vec lines[8]
    cdef vec left, total
    cdef int k
    for k in range(depth):
        picks[k] = row_of * splat_whole(depth) + splat_whole(k)
    for _matrix in range(p.count):
        for k in range(depth):
            lines[k] = picked(load_first(b + k * p.b_row, columns), column_of)
        i = 0
        while i < rows:
            height = min(together, rows - i)
            left, total = load_first(a + i * depth, height * depth), splat(0)
            for k in range(depth):
                total += picked(left, picks[k]) * lines[k]
            store_first(c + i * columns, total, height * columns)
            i += together
        a, b, c = a + p.a_step, b + p.b_step, c + p.c_step


cdef bint multiply_narrow(
    Product* p, const real* a, const real* b, real* c, index rows, index columns
) noexcept nogil:
    """Returns False if the product is not of that kind."""
    if (
        WIDTH >= 8 and 2 * columns <= WIDTH and p.count * rows >= NARROW_FROM_ROWS and p.alpha == 1 and p.beta == 0
        and p.a_row == p.depth and p.a_column == 1 and p.c_row == columns
    ):
        if p.depth == 2:
            multiply_to_depth(p, a, b, c, rows, columns, 2)
        elif p.depth == 3:
            multiply_to_depth(p, a, b, c, rows, columns, 3)
        elif p.depth == 4:
            multiply_to_depth(p, a, b, c, rows, columns, 4)
        elif p.depth == 5 and WIDTH == 16:
            multiply_to_depth(p, a, b, c, rows, columns, 5)
        elif p.depth == 6 and WIDTH == 16:
            multiply_to_depth(p, a, b, c, rows, columns, 6)
        elif p.depth == 7 and WIDTH == 16:
            multiply_to_depth(p, a, b, c, rows, columns, 7)
        elif p.depth == 8 and WIDTH == 16:
            multiply_to_depth(p, a, b, c, rows, columns, 8)
        return 2 <= p.depth <= WIDTH // 2
    return False

# Products with few columns, as dot products along the depth. Rows of a and columns of b are contiguous.

cdef enum:
    MOST_DOTS = 128   # real sums that are gathered before their lanes are added up
    DOT_DEPTH = 2048  # real numbers in one pass, so that the operands stay cached and rounding errors small


cdef inline void add_products(vec* sums, vec a, vec x, int reals) noexcept nogil:
    sums[0] += a * x
    if reals == 2:
        sums[1] += a * swap_blocks(x, 1)


cdef inline void dot_rows(
    Product* product, const real* a, const real* x, vec* dots, index dots_row, index dots_step, int rows, int reals
) noexcept nogil:
    """Leaves vectors whose lanes add up to the results. `rows` and `reals` are constants wherever this is inlined."""
    cdef Product p = product[0]
    cdef vec sums[4][2]
    cdef vec others[4][2]
    cdef vec line
    cdef index whole = first_vector(p.depth - 1), j, _
    cdef int r, part
    for _ in range(p.count):
        line, j = load_first(x + whole, p.depth - whole), 0
        for r in range(rows):
            sums[r][0] = sums[r][1] = splat(0)
            add_products(sums[r], load_first(a + r * p.a_row + whole, p.depth - whole), line, reals)
        if whole >= 8 * WIDTH:  # A second set of sums, so that each has to wait for itself less often.
            for r in range(rows):
                others[r][0] = others[r][1] = splat(0)
            while j + 2 * WIDTH <= whole:
                for r in range(rows):
                    add_products(sums[r], load(a + r * p.a_row + j), load(x + j), reals)
                    add_products(others[r], load(a + r * p.a_row + j + WIDTH), load(x + j + WIDTH), reals)
                j += 2 * WIDTH
            for r in range(rows):
                for part in range(reals):
                    sums[r][part] += others[r][part]
        while j < whole:
            for r in range(rows):
                add_products(sums[r], load(a + r * p.a_row + j), load(x + j), reals)
            j += WIDTH
        for r in range(rows):
            dots[r * dots_row] = sums[r][0] if reals == 1 else sums[r][0] * even_blocks(splat(1), splat(-1), 1)
            if reals == 2:
                dots[r * dots_row + 1] = sums[r][1]
        a, x, dots = a + p.a_step, x + p.b_step, dots + dots_step


cdef void dot_some_rows(
    Product* p, const real* a, const real* x, vec* dots, index dots_row, index step, int rows, int reals
) noexcept nogil:
    if reals == 2 and rows == 2:
        dot_rows(p, a, x, dots, dots_row, step, 2, 2)
    elif reals == 2:
        dot_rows(p, a, x, dots, dots_row, step, 1, 2)
    elif rows == 4:
        dot_rows(p, a, x, dots, dots_row, step, 4, 1)
    elif rows == 3:
        dot_rows(p, a, x, dots, dots_row, step, 3, 1)
    elif rows == 2:
        dot_rows(p, a, x, dots, dots_row, step, 2, 1)
    else:
        dot_rows(p, a, x, dots, dots_row, step, 1, 1)


cdef inline void dot_column(
    Product* p, const real* a, const real* x, vec* dots, index rows, index dots_row, int reals
) noexcept nogil:
    cdef index most = 4 >> (reals - 1), done = 0, taken
    cdef Product blocks
    if p.count == 1 and rows >= 2 * most:  # Its blocks of rows are a batch that shares x.
        blocks = p[0]
        blocks.count, blocks.a_step, blocks.b_step = rows >> (3 - reals), most * p.a_row, 0
        dot_some_rows(&blocks, a, x, dots, dots_row, most * dots_row, most, reals)
        done = most * blocks.count
    while done < rows:
        taken = min(most, rows - done)
        dot_some_rows(p, a + done * p.a_row, x, dots + done * dots_row, dots_row, rows * dots_row, taken, reals)
        done += taken


cdef inline void add_neighbours(vec* square, int span) noexcept nogil:
    cdef int i
    for i in range(WIDTH // (2 * span)):
        square[i] = (
            even_blocks(square[2 * i], square[2 * i + 1], span) + odd_blocks(square[2 * i], square[2 * i + 1], span)
        )


cdef inline vec sums_of_lanes(vec* vectors) noexcept nogil:
    """Lane i is the sum of the lanes of vectors[i], for WIDTH vectors."""
    cdef vec square[WIDTH]
    cdef int i
    for i in range(<int>WIDTH):
        square[i] = vectors[i]
    add_neighbours(square, 1)
    add_neighbours(square, 2)
    add_neighbours(square, 4)
    add_neighbours(square, 8)
    return square[0]


cdef void store_dots(Product* p, vec* dots, real* c, index rows, index length) noexcept nogil:
    cdef real totals[MOST_DOTS]
    cdef index count = p.count * rows * length, done = 0, matrix, i, j
    cdef bint packed = (rows == 1 or p.c_row == length) and (p.count == 1 or p.c_step == rows * length)
    cdef real* target = c if packed and p.alpha == 1 and p.beta == 0 else totals
    while done + WIDTH <= count:
        store(target + done, sums_of_lanes(dots + done))
        done += WIDTH
    if done < count:
        for i in range(count, done + WIDTH):
            dots[i] = splat(0)
        store_first(target + done, sums_of_lanes(dots + done), count - done)
    for matrix in range(p.count if target == totals else 0):
        for i in range(rows):
            for j in range(length):
                done = matrix * p.c_step + i * p.c_row + j
                c[done] = p.alpha * target[j] + (p.beta * c[done] if p.beta else 0)
            target += length


cdef void multiply_by_dots(
    Product* product, const real* a, const real* b, real* c, index rows, index columns, index b_column, int reals
) noexcept nogil:
    """The depth counts elements. A row of the result has at most MOST_DOTS real numbers."""
    cdef vec dots[MOST_DOTS]
    cdef const real* corner
    cdef Product p = product[0]
    cdef index length = columns * reals, depth = p.depth * reals, count = p.count, top, height, done, j
    cdef index band = rows if rows * length <= MOST_DOTS else <index>MOST_DOTS // length
    # Each pass over a group takes some rows and one column of every matrix, so the group has to stay cached.
    cdef index group = 1
    cdef bint one_pass = columns == 1 and rows * reals <= 4
    while 2 * group * rows * length <= MOST_DOTS and group < count and (one_pass or group * rows * depth <= 256):
        group *= 2
    while count > 0:
        p.count, top = min(group, count), 0
        while top < rows:
            height, p.beta, done = min(band, rows - top), product.beta, 0
            while done < depth:
                p.depth = min(depth - done, DOT_DEPTH)
                corner = a + top * p.a_row + done
                for j in range(columns):
                    dot_column(&p, corner, b + j * b_column + done, dots + j * reals, height, length, reals)
                store_dots(&p, dots, c + top * p.c_row, height, length)
                p.beta, done = 1, done + DOT_DEPTH
            top += band
        a, b, c, count = a + group * p.a_step, b + group * p.b_step, c + group * p.c_step, count - group

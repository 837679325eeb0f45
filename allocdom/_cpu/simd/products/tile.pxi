# The innermost part of matrix products: tiles of the result that are summed in registers.

cdef extern from * nogil:
    """
    #define BY_TURNS(lane, unused) ((lane) % 2 * WIDTH + (lane))
    HELPER vec subtract_and_add(vec a, vec b) { return SHUFFLE(a - b, a + b, BY_TURNS, 0); }
    """
    vec subtract_and_add(vec a, vec b)  # a - b in the even lanes, and a + b in the odd ones

cdef enum:
    TALLEST = 8  # in rows of sums, of which a complex row has two
    WIDEST = 8   # in vectors, for a tile of one row
    WHOLE_RESULT = 0x7FFFFFFF  # as `diagonal`
    PARTIAL = 5  # in place of a number of vectors: less than one

# The three operands of the next product, which each tile asks memory for a part of.
cdef struct Lookahead:
    const char* next[3]
    index bytes_for_each_tile[3]

# c = alpha * a @ b + beta * c, `count` times over. Rows of b and c are contiguous. Strides count real numbers.
cdef struct Product:
    index depth, count
    index a_row, a_column, b_row, c_row
    index a_step, b_step, c_step
    real alpha, beta
    index diagonal  # row i of c is needed only from column i - diagonal on
    Lookahead* lookahead  # or NULL

# `tiles` tiles of one shape, each below the last. Their rows have `length` real numbers.
cdef struct Strip:
    const real* a
    const real* b
    real* c
    index tiles, length
    index left   # of the `count` products
    bint scales  # alpha is not 1, or beta not 0


cdef inline index widest_tile() noexcept nogil:
    """In vectors."""
    return 4 if REGISTERS == 32 else 3


cdef inline int tallest_tile(int vectors, int reals) noexcept nogil:
    """Beside its sums, a tile needs registers for one row of b and one element of a."""
    if vectors > widest_tile() and vectors != PARTIAL:
        return vectors * reals <= WIDEST
    if vectors == widest_tile():
        return (6 if REGISTERS == 32 else 4) >> (reals - 1)
    return (6 if vectors == 2 and REGISTERS == 16 else TALLEST) >> (reals - 1)


cdef inline index first_panel(index vectors, index most) noexcept nogil:
    """Its width in vectors. The last two panels share what is left, so that neither is narrow."""
    return vectors if vectors <= most else min(most, (vectors + 1) >> 1)


cdef inline Product subtraction(index depth, index a_row, index a_column, index stride) noexcept nogil:
    """c -= a @ b, once, where the rows of both b and c are `stride` apart."""
    return Product(
        depth=depth, count=1, a_row=a_row, a_column=a_column, b_row=stride, c_row=stride, a_step=0, b_step=0, c_step=0,
        alpha=-1, beta=1, diagonal=WHOLE_RESULT, lookahead=NULL,
    )


cdef void store_each_row(real* c, index c_row, vec* lines, int rows, int length) noexcept nogil:
    cdef int r
    for r in range(rows):
        store_first(c + r * c_row, lines[r], length)


cdef inline void store_short_rows(real* c, index c_row, vec* sums, int rows, int length) noexcept nogil:
    """Only AVX-512 has fast masked stores. Without them, packed rows spill over into the next, which follows."""
    cdef vec lines[TALLEST]
    cdef int r
    if sizeof(vec) == 64:
        for r in range(rows):
            store_first(c + r * c_row, sums[r], length)
    elif rows == 1 or c_row == length and 2 * length >= WIDTH:
        for r in range(rows - 1):
            store(c + r * c_row, sums[r])
        store_first(c + (rows - 1) * c_row, sums[rows - 1], length)
    else:
        for r in range(rows):
            lines[r] = sums[r]
        store_each_row(c, c_row, lines, rows, length)


cdef inline index offset_of(int vector, int vectors, index length) noexcept nogil:
    """The last vector ends where the row does, and may overlap the one before it. That spares it a mask."""
    return vector * WIDTH if vector + 1 < vectors or vectors == 1 else length - WIDTH


cdef inline void sum_tile(
    Product* p, Strip* strip, vec* totals, int rows, int vectors, bint partial, int reals
) noexcept nogil:
    """The real and the imaginary parts of a complex row of `a` each have a row of sums."""
    cdef vec sums[TALLEST * 4]
    cdef vec line[WIDEST]
    cdef vec factor
    cdef const real* a = strip.a
    cdef const real* b = strip.b
    cdef index left = p.depth
    cdef int r, v, part
    for r in range(rows * reals):
        for v in range(vectors):
            sums[r * vectors + v] = splat(0)
    while True:
        for v in range(vectors):
            line[v] = load_first(b, strip.length) if partial else load(b + offset_of(v, vectors, strip.length))
        for r in range(rows):
            for part in range(reals):
                factor = splat(a[r * p.a_row + part])
                for v in range(vectors):
                    sums[(part * rows + r) * vectors + v] += factor * line[v]
        a, b, left = a + p.a_column, b + p.b_row, left - 1
        if left == 0:
            break
    for r in range(rows):
        for v in range(vectors):
            factor = sums[r * vectors + v]
            if reals == 2:  # Unlike `times_i`, this takes no register for a constant.
                factor = subtract_and_add(factor, swap_blocks(sums[(rows + r) * vectors + v], 1))
            totals[r * vectors + v] = factor


cdef inline void tile(Product* p, Strip* strip, int rows, int vectors, bint partial, int reals) noexcept nogil:
    """The last four arguments are constants wherever this is inlined, so the sums live in registers."""
    cdef vec sums[TALLEST * 4]
    cdef real* c
    cdef int r, v
    sum_tile(p, strip, sums, rows, vectors, partial, reals)
    cdef index length = strip.length, c_row = p.c_row
    if strip.scales:
        for r in range(rows):
            for v in range(vectors):
                sums[r * vectors + v] *= splat(p.alpha)
        if p.beta != 0:
            for r in range(rows):
                for v in range(vectors):
                    c = strip.c + r * c_row + offset_of(v, vectors, length)
                    sums[r * vectors + v] += splat(p.beta) * (load_first(c, length) if partial else load(c))
    c = strip.c
    if partial:
        store_short_rows(c, c_row, sums, rows, length)
    for r in range(0 if partial else rows):
        for v in range(vectors):
            store(c + r * c_row + offset_of(v, vectors, length), sums[r * vectors + v])

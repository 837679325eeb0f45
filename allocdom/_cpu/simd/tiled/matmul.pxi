# Matrix products in register tiles.

cdef enum:
    COLUMN_DEPTH = 256

# c = alpha * a @ b + beta * c, `count` times over. Rows of b and c are contiguous.
cdef struct Product:
    index depth, count
    index a_row, a_column, b_row, c_row
    index a_step, b_step, c_step
    real alpha, beta


cdef inline index widest_tile() noexcept nogil:
    """In vectors."""
    return 4 if REGISTERS == 32 else 3


cdef inline Product subtraction(index depth, index a_row, index a_column, index stride) noexcept nogil:
    """c -= a @ b, once, where the rows of both b and c are `stride` apart."""
    return Product(
        depth=depth, count=1, a_row=a_row, a_column=a_column, b_row=stride, c_row=stride, a_step=0, b_step=0, c_step=0,
        alpha=-1, beta=1,
    )


cdef inline void tile(
    Product* product, const real* a, const real* b, real* c, int last_lanes, int rows, int vectors
) noexcept nogil:
    """`rows` and `vectors` are constants wherever this is inlined, so the sums live in registers."""
    cdef Product p = product[0]
    cdef vec sums[8][4]
    cdef vec line[4]
    cdef vec factor
    cdef const real* a_now
    cdef const real* b_now
    cdef real* c_now
    cdef index _matrix, _inner
    cdef int r, v
    for _matrix in range(p.count):
        a_now, b_now = a, b
        for r in range(rows):
            for v in range(vectors):
                sums[r][v] = splat(0)
        for _inner in range(p.depth):
            for v in range(vectors):
                line[v] = load(b_now + v * WIDTH) if v < vectors - 1 else load_first(b_now + v * WIDTH, last_lanes)
            for r in range(rows):
                factor = splat(a_now[r * p.a_row])
                for v in range(vectors):
                    sums[r][v] += factor * line[v]
            a_now += p.a_column
            b_now += p.b_row
        if p.alpha != 1:
            for r in range(rows):
                for v in range(vectors):
                    sums[r][v] *= splat(p.alpha)
        if p.beta != 0:
            for r in range(rows):
                for v in range(vectors):
                    c_now = c + r * p.c_row + v * WIDTH
                    sums[r][v] += splat(p.beta) * (load(c_now) if v < vectors - 1 else load_first(c_now, last_lanes))
        for r in range(rows):
            for v in range(vectors):
                if v < vectors - 1:
                    store(c + r * p.c_row + v * WIDTH, sums[r][v])
                else:
                    store_first(c + r * p.c_row + v * WIDTH, sums[r][v], last_lanes)
        a += p.a_step
        b += p.b_step
        c += p.c_step


cdef inline void panel(
    Product* p, const real* a, const real* b, real* c, index rows, int last_lanes, int vectors
) noexcept nogil:
    while rows >= 8 and 9 * vectors < REGISTERS:
        tile(p, a, b, c, last_lanes, 8, vectors)
        a, c, rows = a + 8 * p.a_row, c + 8 * p.c_row, rows - 8
    while (rows >= 9 or rows == 6) and 8 * vectors == REGISTERS:
        tile(p, a, b, c, last_lanes, 6, vectors)
        a, c, rows = a + 6 * p.a_row, c + 6 * p.c_row, rows - 6
    if rows >= 5 and vectors == 1:
        if rows == 7:
            tile(p, a, b, c, last_lanes, 7, 1)
        elif rows == 6:
            tile(p, a, b, c, last_lanes, 6, 1)
        else:
            tile(p, a, b, c, last_lanes, 5, 1)
        return
    while rows >= 4 and rows != 5:
        tile(p, a, b, c, last_lanes, 4, vectors)
        a, c, rows = a + 4 * p.a_row, c + 4 * p.c_row, rows - 4
    if rows >= 3:
        tile(p, a, b, c, last_lanes, 3, vectors)
        a, c, rows = a + 3 * p.a_row, c + 3 * p.c_row, rows - 3
    if rows == 2:
        tile(p, a, b, c, last_lanes, 2, vectors)
    elif rows == 1:
        tile(p, a, b, c, last_lanes, 1, vectors)


cdef void panel_of_1(Product* p, const real* a, const real* b, real* c, index rows, int last_lanes) noexcept nogil:
    panel(p, a, b, c, rows, last_lanes, 1)


cdef void panel_of_2(Product* p, const real* a, const real* b, real* c, index rows, int last_lanes) noexcept nogil:
    panel(p, a, b, c, rows, last_lanes, 2)


cdef void panel_of_3(Product* p, const real* a, const real* b, real* c, index rows, int last_lanes) noexcept nogil:
    panel(p, a, b, c, rows, last_lanes if REGISTERS == 32 else WIDTH, 3)


cdef void panel_of_4(Product* p, const real* a, const real* b, real* c, index rows, int last_lanes) noexcept nogil:
    panel(p, a, b, c, rows, last_lanes, 4)


cdef void multiply_column(Product* p, const real* a, const real* b, real* c, index rows) noexcept nogil:
    """By dot products, for a column that would leave most lanes of a tile empty."""
    cdef real column[COLUMN_DEPTH + WIDTH]
    cdef vec sums[4]
    cdef index depth = p.depth, whole = first_vector(depth - 1), i = 0, j
    cdef const real* lines[4]
    cdef int r
    for j in range(depth):
        column[j] = b[j * p.b_row]
    while i < rows:
        for r in range(4):
            lines[r] = a + min(i + r, rows - 1) * p.a_row
            sums[r] = load_first(lines[r] + whole, depth - whole) * load_first(column + whole, depth - whole)
        j = 0
        while j < whole:
            for r in range(4):
                sums[r] += load(lines[r] + j) * load(column + j)
            j += WIDTH
        for r in range(4):
            if i + r < rows:
                c[(i + r) * p.c_row] = p.alpha * sum_lanes(sums[r]) + (p.beta * c[(i + r) * p.c_row] if p.beta else 0)
        i += 4


cdef void multiply(Product* p, const real* a, const real* b, real* c, index rows, index columns) noexcept nogil:
    cdef index vectors, most = widest_tile(), odd = columns - first_vector(columns), _
    cdef int last_lanes
    if rows >= 16 and odd * (p.depth // WIDTH + 16) < p.depth <= COLUMN_DEPTH and p.count == p.a_column == 1:
        for _ in range(odd):
            columns -= 1
            multiply_column(p, a, b + columns, c + columns, rows)
    while columns > 0:
        vectors = <size_t>(columns + WIDTH - 1) // WIDTH
        # A last panel of one vector would be bound by its loads.
        vectors = most - 1 if vectors == most + 1 else min(vectors, most)
        if most == vectors == 3 and columns < 3 * WIDTH:  # No register is left for a mask.
            vectors = 2
        last_lanes = lanes_in(columns - (vectors - 1) * WIDTH)
        if vectors == 1:
            panel_of_1(p, a, b, c, rows, last_lanes)
        elif vectors == 2:
            panel_of_2(p, a, b, c, rows, last_lanes)
        elif vectors == 3 or most == 3:
            panel_of_3(p, a, b, c, rows, last_lanes)
        else:
            panel_of_4(p, a, b, c, rows, last_lanes)
        b, c, columns = b + vectors * WIDTH, c + vectors * WIDTH, columns - vectors * WIDTH


cdef void expand_complex(real* target, const real* source, Stack* stack) noexcept nogil:
    """Follows each row with i times that row, which makes a complex product a real one of twice the depth."""
    cdef index length = 2 * stack.columns, stride = padded(length, WIDTH), source_row = stack.row_stride, i, j
    cdef vec numbers
    if not by_rows(stack, 2):
        transpose_complex(target, 2 * stride, source, stack)
        source, source_row = target, 2 * stride
    for i in range(stack.rows):
        j = 0
        while j < length:
            numbers = load_first(source + i * source_row + j, lanes_in(length - j))
            store(target + 2 * i * stride + j, numbers)
            store(target + (2 * i + 1) * stride + j, times_i(numbers))
            j += WIDTH


cdef inline void multiply_rewritten(
    Product* p, const real* a, const real* b, real* c, index rows, index columns, int reals
) noexcept nogil:
    """If complex rows of `a` are not contiguous, their real and imaginary parts each take a pass."""
    cdef Product half
    if reals == 1 or p.a_column == 1:
        multiply(p, a, b, c, rows, columns)
        return
    half = p[0]
    half.depth, half.b_row = p.depth // 2, 2 * p.b_row
    multiply(&half, a, b, c, rows, columns)
    half.beta = 1
    multiply(&half, a + 1, b + p.b_row, c, rows, columns)


cdef void rewrite_right(real* target, const real* source, Stack* stack, int reals) noexcept nogil:
    """As real rows of whole vectors."""
    cdef index stride = padded(stack.columns, WIDTH), i
    if reals == 2:
        expand_complex(target, source, stack)
    elif by_rows(stack, 1):
        for i in range(stack.rows):
            copy_line(target + i * stride, source + i * stack.row_stride, stack.columns)
    else:
        transpose(target, stride, source, stack.column_stride, stack.columns, stack.rows, True)


cdef inline Product describe_product(Job* job, Stack* stacks) noexcept nogil:
    return Product(
        depth=stacks[0].columns * job.reals_per_element, count=1, a_row=stacks[0].row_stride,
        a_column=1 if by_rows(&stacks[0], job.reals_per_element) else stacks[0].column_stride,
        b_row=stacks[1].row_stride,
        c_row=stacks[2].row_stride, a_step=stacks[0].step, b_step=stacks[1].step, c_step=stacks[2].step,
        alpha=<real>factors_of(job).alpha[0], beta=<real>factors_of(job).beta[0],
    )


cdef void matmul(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """stacks[2] = alpha * stacks[0] @ stacks[1] + beta * stacks[2], with real alpha and beta.

    The workspace must hold a copy of either input.
    """
    cdef Stack transposed_product[3]
    stacks = with_result_by_rows(job, stacks, transposed_product)
    cdef real* a = <real*>stacks[0].data
    cdef real* b = <real*>stacks[1].data
    cdef real* c = <real*>stacks[2].data
    cdef index rows = stacks[2].rows, columns = stacks[2].columns * job.reals_per_element, i
    cdef Product p = describe_product(job, stacks)
    if count > 1 and p.b_step == 0 and p.a_step == rows * p.a_row and p.c_step == rows * p.c_row:
        if columns <= 2 * WIDTH:  # It is one tall product, which goes over its rows once.
            rows, count = rows * count, 1
    # Small products go through each tile in groups, which spreads the cost of choosing it.
    cdef index group = 16 if (rows + columns) * p.depth <= 256 and rows * columns <= 128 else 1
    cdef bint rewrite = job.reals_per_element == 2 or not by_rows(&stacks[1], 1)
    p.count = count
    if not rewrite and is_narrow(&p, rows, columns):
        multiply_narrow(p, a, b, c, rows, columns)
        return
    if rewrite:
        p.b_row = padded(columns, WIDTH)
        p.b_step = p.depth * p.b_row
    while count > 0:
        p.count = min(group, count)
        for i in range(p.count if rewrite else 0):
            rewrite_right(<real*>workspace + i * p.b_step, b + i * stacks[1].step, &stacks[1], job.reals_per_element)
        multiply_rewritten(&p, a, <real*>workspace if rewrite else b, c, rows, columns, job.reals_per_element)
        a, b, c, count = a + group * p.a_step, b + group * stacks[1].step, c + group * p.c_step, count - group

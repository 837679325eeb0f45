# The product kernel: it turns the operands the best way, and chooses among the methods.

cdef enum:
    WHOLE_DEPTH = 256       # real numbers; deeper products are summed in blocks
    CACHED_BYTES = 24 << 10  # that stay in the first cache while other data passes through
    # The processor's own prefetching does not keep up with batches of products this large, in bytes.
    LOOKAHEAD_FROM = 8 << 10
    UNCACHED_FROM = 16 << 20


cdef inline bint has_rows(Stack* stack, int reals) noexcept nogil:
    return stack.column_stride == reals or stack.columns == 1


cdef inline bint has_columns(Stack* stack, int reals) noexcept nogil:
    return stack.row_stride == reals or stack.rows == 1


cdef inline bint is_better_transposed(Stack* stacks, bint shares, int reals) noexcept nogil:
    """The result needs contiguous rows. A vector has them either way."""
    cdef Stack* c = &stacks[2]
    if not has_rows(c, reals) or not has_columns(c, reals):
        return not has_rows(c, reals)
    if c.columns == 1:
        return shares or not has_rows(&stacks[0], reals)
    return not (shares or has_rows(&stacks[1], reals))


cdef inline bint suits_dots(Stack* stacks, int reals) noexcept nogil:
    cdef index rows = stacks[0].rows, depth = stacks[0].columns * reals, columns = stacks[1].columns
    if not (has_rows(&stacks[0], reals) and has_columns(&stacks[1], reals)) or depth == reals:
        return False
    if columns == 1:  # `multiply_narrow` is faster for many short rows and one vector.
        return not (WIDTH >= 8 and reals == 1 and depth * depth < 2 * WIDTH and rows >= 32)
    return depth >= 2 * WIDTH * columns and rows * columns * reals <= MOST_DOTS


cdef inline index odd_columns(Stack* stacks, int reals) noexcept nogil:
    """How many of the last columns are better done as dot products, because they would leave most lanes empty."""
    cdef index depth = min(stacks[0].columns, WHOLE_DEPTH), odd = stacks[2].columns & (WIDTH - 1)
    # a @ a.T has to be exactly symmetric, so all its elements are summed in the same order.
    if reals == 2 or stacks[0].rows < 16 or not has_rows(&stacks[0], 1) or stacks[0].data == stacks[1].data:
        return 0
    return odd if odd * (depth // WIDTH + 16) < depth else 0


cdef void multiply_block(
    Product* p, const real* a, const real* b, real* c, index rows, index columns, index odd, int reals
) noexcept nogil:
    """The last `odd` columns, if there are any, are of one real product."""
    cdef real column[WHOLE_DEPTH]
    cdef index i, j
    for j in range(columns - odd, columns):
        for i in range(p.depth):
            column[i] = b[i * p.b_row + j]
        multiply_by_dots(p, a, column, c + j, rows, 1, 0, 1)
    if reals == 2:
        multiply_elements(p, a, b, c, rows, 2 * columns, 2)
    elif is_narrow(p, rows, columns):
        multiply_narrow(p[0], a, b, c, rows, columns)
    else:
        multiply_elements(p, a, b, c, rows, columns - odd, 1)


cdef void expand_complex(real* target, const real* source, Stack* stack) noexcept nogil:
    """Follows each row with i times that row, which makes a complex product a real one of twice the depth."""
    cdef index length = 2 * stack.columns, stride = padded(length, WIDTH), source_row = stack.row_stride, i, j
    cdef Stack right = stack[0]
    cdef vec numbers
    if not by_rows(stack, 2):
        right.data = <void*>source
        rewrite_right(target, 2 * stride, right, 1, 2)
        source, source_row = target, 2 * stride
    for i in range(stack.rows):
        j = 0
        while j < length:
            numbers = load_first(source + i * source_row + j, lanes_in(length - j))
            store(target + 2 * i * stride + j, numbers)
            store(target + (2 * i + 1) * stride + j, times_i(numbers))
            j += WIDTH


cdef inline void rewrite_right(real* target, index stride, Stack right, index count, int reals) noexcept nogil:
    """As matrices that follow one another, with rows that are `stride` apart, which is a whole number of vectors."""
    cdef index i
    if has_rows(&right, reals):
        for i in range(right.rows):
            copy_line(target + i * stride, <real*>right.data + i * right.row_stride, right.columns * reals)
    else:
        flip(&right)
        transpose(Stack(target, 0, 0, stride, reals, right.columns * stride), right, count, reals, True)


cdef inline Product describe_product(Job* job, Stack* stacks, index count) noexcept nogil:
    return Product(
        depth=stacks[0].columns, count=count, a_row=stacks[0].row_stride, a_column=stacks[0].column_stride,
        b_row=stacks[1].row_stride, c_row=stacks[2].row_stride, a_step=stacks[0].step, b_step=stacks[1].step,
        c_step=stacks[2].step, alpha=<real>factors_of(job).alpha[0], beta=<real>factors_of(job).beta[0],
        diagonal=WHOLE_RESULT, lookahead=NULL,
    )


cdef void mirror_upper(real* c, index c_row, index n, int reals) noexcept nogil:
    """Fills what lies below the diagonal's blocks of one vector's width."""
    cdef index side = WIDTH >> (reals - 1), left = side
    while left < n:
        transpose(
            Stack(c + left * c_row, 0, 0, c_row, reals, 0),
            Stack(c + left * reals, left, min(side, n - left), c_row, reals, 0), 1, reals, False,
        )
        left += side


cdef inline void start_lookahead(Lookahead* lookahead, Stack* stacks, int reals) noexcept nogil:
    """It takes the matrices for packed."""
    cdef index tile_size = tallest_tile(widest_tile(), reals) * widest_tile() * WIDTH
    cdef index tiles = (stacks[2].rows * stacks[2].columns * reals + tile_size - 1) // tile_size
    cdef index size
    cdef int slot
    for slot in range(3):
        size = stacks[slot].rows * stacks[slot].columns * reals if stacks[slot].step else 0
        lookahead.bytes_for_each_tile[slot] = size * sizeof(real) // tiles


cdef inline void multiply_whole(
    Job* job, Stack* stacks, index count, index odd, bint halves, real* workspace
) noexcept nogil:
    """For matrices that need no cutting into blocks."""
    cdef real* a = <real*>stacks[0].data
    cdef real* b = <real*>stacks[1].data
    cdef real* c = <real*>stacks[2].data
    cdef int reals = job.reals_per_element
    cdef index rows = stacks[2].rows, columns = stacks[2].columns, group = 1
    cdef Stack right = stacks[1]
    cdef Product p = describe_product(job, stacks, count)
    cdef Lookahead lookahead
    cdef bint rewrites = not has_rows(&stacks[1], reals)
    if rewrites:
        p.b_row = padded(columns * reals, WIDTH)
        p.b_step = p.depth * p.b_row if p.b_step else 0
    if rewrites and p.b_step == 0:
        rewrite_right(workspace, p.b_row, right, 1, reals)
        b, rewrites = workspace, False
    # Small products go through each shape of tile in groups, which spreads the cost of choosing it.
    cdef index size = ((rows + columns) * p.depth + rows * columns) * reals * sizeof(real)
    if count > 1 and size >= LOOKAHEAD_FROM and size * job.count > UNCACHED_FROM:
        p.lookahead = &lookahead
        start_lookahead(&lookahead, stacks, reals)
    while group < count and 2 * group * size <= CACHED_BYTES and not (odd or halves or p.lookahead):
        group *= 2
    if reals == 1 and not rewrites and is_narrow(&p, rows, columns):
        group = count
    if halves:
        p.diagonal = 0
    while count > 0:
        p.count = min(group, count)
        lookahead.next[0], lookahead.next[1] = <char*>(a + p.a_step), <char*>(b + stacks[1].step)
        lookahead.next[2] = <char*>(c + p.c_step)
        if rewrites:
            right.data = b
            rewrite_right(workspace, p.b_row, right, p.count, reals)
        multiply_block(&p, a, workspace if rewrites else b, c, rows, columns, odd, reals)
        if halves:
            mirror_upper(c, p.c_row, rows, reals)
        a, b, c, count = a + group * p.a_step, b + group * stacks[1].step, c + group * p.c_step, count - group


cdef inline index join_batch(Stack* stacks, index count) noexcept nogil:
    """If the batch shares its right factor, it may be one tall product. Returns the new count."""
    cdef Stack* a = &stacks[0]
    cdef Stack* c = &stacks[2]
    if count == 1 or stacks[1].step:
        return count
    if a.rows == 1:
        a.row_stride, c.row_stride = a.step, c.step
    elif a.step != a.rows * a.row_stride or c.step != c.rows * c.row_stride:
        return count
    a.rows = c.rows = a.rows * count
    return 1


cdef inline bint needs_no_blocks(Job* job, index rows, index depth, index columns) noexcept nogil:
    """Neither for the caches nor for threads. While it is not cut in depth, a product rounds the same either way."""
    if job.count == 1 and rows * depth * columns * job.reals_per_element > SHARED_FROM * WIDTH:
        return False
    return depth <= WHOLE_DEPTH and max(rows, columns) * max(depth, columns) * sizeof(real) <= 2 * CACHED_BYTES


cdef void run_products(Job* job, Stack* given, index count, void* workspace, bint shares) noexcept nogil:
    """given[2] = alpha * given[0] @ given[1] + beta * given[2], with real alpha and beta.

    Methods that round differently are chosen by the matrices' shapes and strides, and never by `count`.
    """
    cdef Stack stacks[3]
    cdef int reals = job.reals_per_element
    arrange_product(stacks, given, is_better_transposed(given, shares, reals))
    cdef bint dots = not shares and suits_dots(stacks, reals)
    cdef index odd = odd_columns(stacks, reals), depth = stacks[0].columns * reals, columns = stacks[1].columns
    # Of a symmetric result, the upper half is computed and then mirrored.
    cdef bint halves = columns * reals > widest_tile() * WIDTH and depth >= 64 and is_symmetric(job, stacks)
    if not halves:
        count = join_batch(stacks, count)
    if dots:
        multiply_in_bands(job, stacks, count, workspace)
    elif needs_no_blocks(job, stacks[0].rows, depth, columns):
        multiply_whole(job, stacks, count, odd, halves, <real*>workspace)
    else:
        multiply_in_panels(job, stacks, count, odd, halves, workspace)


cdef void matmul(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    run_products(job, stacks, count, workspace, False)


cdef void matmul_shared(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    run_products(job, stacks, count, workspace, True)

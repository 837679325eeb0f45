# Products that are cut into blocks, for the caches and for threads.

cdef enum:
    TILE_ROWS = 24  # which the heights of the tallest tiles divide

# An item is a block of rows by a panel of columns.
cdef struct Panels:
    Job* job
    Stack* stacks
    index rows, columns, depth  # of a block, in elements
    index blocks, across        # blocks in a panel, and panels
    index odd                   # see `odd_columns`
    bint halves                 # only the upper triangle is wanted


cdef void multiply_panels(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Panels* panels = <Panels*>context
    cdef Stack* stacks = panels.stacks
    cdef Stack right = stacks[1]
    cdef Product p = describe_product(panels.job, stacks, 1)
    cdef int reals = panels.job.reals_per_element
    cdef index panel, following, top, bottom, left, done, row, odd, band
    cdef real* b
    while start < stop:
        panel = start // panels.blocks
        following = min(stop, (panel + 1) * panels.blocks)  # These items share one rewritten panel.
        top, left = (start - panel * panels.blocks) * panels.rows, panel * panels.columns
        bottom = min(top + (following - start) * panels.rows, stacks[2].rows)
        right.columns = panels.columns if panel + 1 < panels.across else stacks[2].columns - left
        if panels.halves:
            bottom = min(bottom, left + right.columns)
        odd = panels.odd if left + right.columns == stacks[2].columns else 0
        # Rows that several tiles go over are taken a few at a time, so that they stay cached.
        band = TILE_ROWS * max(256 // panels.depth // reals // 8, 1)
        if right.columns * reals <= widest_tile() * WIDTH and not odd:
            band = bottom - top
        p.beta, done = <real>factors_of(panels.job).beta[0], 0
        while done < stacks[1].rows:
            p.depth = right.rows = min(panels.depth, stacks[1].rows - done)
            right.data = b = <real*>stacks[1].data + done * right.row_stride + left * right.column_stride
            p.b_row = right.row_stride
            if not has_rows(&right, reals) or bottom - top > TILE_ROWS and right.columns * reals != p.b_row:
                p.b_row = padded(right.columns * reals, WIDTH)
                rewrite_right(<real*>workspace, p.b_row, right, 1, reals)
                b = <real*>workspace
            row = top
            while row < bottom:
                p.diagonal = left - row if panels.halves else WHOLE_RESULT
                multiply_block(
                    &p, <real*>stacks[0].data + row * p.a_row + done * p.a_column, b,
                    <real*>stacks[2].data + row * p.c_row + left * reals, min(band, bottom - row), right.columns, odd,
                    reals,
                )
                row += band
            p.beta, done = 1, done + p.depth
        start = following


cdef void multiply_in_panels(
    Job* job, Stack* stacks, index count, index odd, bint halves, void* workspace
) noexcept nogil:
    cdef Stack current[3]
    cdef int reals = job.reals_per_element, slot
    cdef index rows = stacks[2].rows, columns = stacks[2].columns, depth = stacks[1].rows, matrix
    cdef index tile_columns = widest_tile() * WIDTH // reals
    cdef Panels panels = Panels(job, &current[0], 0, 0, min(depth, WHOLE_DEPTH // reals), 0, 0, odd, halves)
    if depth * reals > WHOLE_DEPTH and not has_rows(&stacks[0], reals):  # Each of its columns takes a cache line.
        panels.depth //= 2
    panels.columns = max(CACHED_BYTES // (panels.depth * widest_tile() * sizeof(vec)), 1) * tile_columns
    # The last panel takes in one more vector, rather than leave it on its own.
    cdef index across = max((columns - WIDTH // reals + panels.columns - 1) // panels.columns, 1)
    panels.across = across
    panels.rows = min(rows, padded(rows * across // (4 * team_size) + 1, TILE_ROWS))
    panels.blocks = (rows + panels.rows - 1) // panels.rows
    cdef double nanoseconds = <double>rows * max(columns * reals, WIDTH) * (depth * reals + 4) / (4 * WIDTH)
    for matrix in range(count):
        for slot in range(3):
            current[slot] = matrix_at(job, &stacks[slot], matrix)
        spread(multiply_panels, &panels, across * panels.blocks, nanoseconds / (across * panels.blocks), 1, workspace)
        if halves:
            mirror_upper(<real*>current[2].data, current[2].row_stride, rows, reals)


cdef void multiply_band(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Panels* panels = <Panels*>context
    cdef Stack* stacks = panels.stacks
    cdef Product p = describe_product(panels.job, stacks, panels.blocks)
    multiply_by_dots(
        &p, <real*>stacks[0].data + start * p.a_row, <real*>stacks[1].data, <real*>stacks[2].data + start * p.c_row,
        stop - start, stacks[1].columns, stacks[1].column_stride, panels.job.reals_per_element,
    )


cdef inline void multiply_in_bands(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """By dot products. Threads share the rows of one tall matrix."""
    cdef Panels panels = Panels(job, stacks, 0, 0, 0, count, 0, 0, False)
    if stacks[0].rows < TILE_ROWS or count > 1:
        multiply_band(&panels, 0, stacks[0].rows, workspace)
    else:
        nanoseconds = 0.5 + 0.02 * sizeof(real) * stacks[1].rows * stacks[1].columns * job.reals_per_element
        spread(multiply_band, &panels, stacks[0].rows, nanoseconds, TILE_ROWS, workspace)

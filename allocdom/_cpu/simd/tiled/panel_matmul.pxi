# One product of middling size, shared among threads. An item is a block of rows by a panel of columns.

cdef enum:
    PANEL_DEPTH = 256
    TILE_ROWS = 12  # which the heights of the widest tiles divide

cdef struct Panels:
    Job* job
    Stack* stacks
    index columns, rows  # of an item; columns count elements
    index blocks         # in a panel


cdef void multiply_panels(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Panels* panels = <Panels*>context
    cdef Stack* stacks = panels.stacks
    cdef Stack right = stacks[1]
    cdef Product p = describe_product(panels.job, stacks)
    cdef int reals = panels.job.reals_per_element
    cdef index panel, following, top, bottom, left, done
    cdef real* corner
    while start < stop:
        panel = start // panels.blocks
        following = min(stop, (panel + 1) * panels.blocks)  # These items share one rewritten panel.
        top, left = (start - panel * panels.blocks) * panels.rows, panel * panels.columns
        bottom = min(top + (following - start) * panels.rows, stacks[2].rows)
        right.columns = min(panels.columns, stacks[2].columns - left)
        p.b_row, p.beta, done = padded(right.columns * reals, WIDTH), <real>factors_of(panels.job).beta[0], 0
        while done < stacks[1].rows:
            right.rows = min(PANEL_DEPTH // reals, stacks[1].rows - done)
            p.depth = right.rows * reals
            corner = <real*>right.data + done * right.row_stride + left * right.column_stride
            rewrite_right(<real*>workspace, corner, &right, reals)
            multiply_rewritten(
                &p, <real*>stacks[0].data + top * p.a_row + done * stacks[0].column_stride, <real*>workspace,
                <real*>stacks[2].data + top * p.c_row + left * reals, bottom - top, right.columns * reals, reals,
            )
            p.beta, done = 1, done + right.rows
        start = following


cdef void matmul_panels(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """As `matmul`, with no limit on the depth."""
    cdef Stack transposed_product[3]
    stacks = with_result_by_rows(job, stacks, transposed_product)
    cdef Stack current[3]
    cdef Panels panels = Panels(job, &current[0], widest_tile() * WIDTH // job.reals_per_element, 0, 0)
    cdef index rows = stacks[2].rows, across = (stacks[2].columns + panels.columns - 1) // panels.columns, matrix
    cdef int slot
    panels.rows = min(rows, max(padded(rows * across // (4 * team_size), TILE_ROWS), 2 * TILE_ROWS))
    panels.blocks = (rows + panels.rows - 1) // panels.rows
    cdef double products = <double>rows * stacks[2].columns * stacks[
        1
    ].rows * job.reals_per_element * job.reals_per_element
    for matrix in range(count):
        for slot in range(3):
            current[slot] = matrix_at(job, &stacks[slot], matrix)
        spread(
            multiply_panels, &panels, across * panels.blocks, products / (4 * WIDTH * across * panels.blocks), 1,
            workspace,
        )

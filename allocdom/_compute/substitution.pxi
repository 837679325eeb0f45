# Substitution with several real right-hand sides. An item is a panel of them, which is solved in the workspace.

cdef struct Substitution:
    Job* job
    Stack* stacks
    int* pivots    # as getrf gives them, or NULL
    index columns  # in a panel
    bint tainted


cdef void sweep_panel(
    const real* t, index row, index column, bint lower, bint unit, real* x, index width, index first, index n
) noexcept nogil:
    """x has rows of `width` numbers, in whole vectors. Those before the `first` to be solved hold zeros."""
    cdef index stride = width, vectors = <size_t>width // WIDTH, done = first, stop, i, j, v
    cdef vec total
    if not lower:
        t, x, row, column, stride = t + (n - 1) * (row + column), x + (n - 1) * width, -row, -column, -width
    cdef Product p = subtraction(0, row, column, stride)
    while done < n:
        stop, p.depth = min(done + (6 if REGISTERS == 32 else 4), n), done - first  # one tile high
        if p.depth:
            multiply(&p, t + done * row + first * column, x + first * stride, x + done * stride, stop - done, width)
        for i in range(done, stop):
            for v in range(vectors):
                total = load(x + i * stride + v * WIDTH)
                for j in range(done, i):
                    total -= splat(t[i * row + j * column]) * load(x + j * stride + v * WIDTH)
                store(x + i * stride + v * WIDTH, total if unit else total / splat(t[i * (row + column)]))
        done = stop


cdef inline void load_panel(Substitution* s, real* panel, index width, index left, index columns) noexcept nogil:
    cdef Stack b = s.stacks[1]
    cdef index i, v
    cdef vec* rows = <vec*>panel
    cdef index vectors = <size_t>width // WIDTH
    for i in range(b.rows):  # Lanes past the last column must be finite.
        rows[i * vectors + vectors - 1] = splat(0)
    if s.job.inverts:
        fill_line(panel, 0, b.rows * width)
        for i in range(columns):
            panel[(left + i) * width + i] = 1
        return
    b.columns = columns
    rewrite_right(panel, <real*>b.data + left * b.column_stride, &b, 1)
    for i in range(b.rows if s.pivots else 0):
        for v in range(vectors):
            rows[i * vectors + v], rows[(s.pivots[i] - 1) * vectors + v] = (
                rows[(s.pivots[i] - 1) * vectors + v], rows[i * vectors + v]
            )


cdef inline index original_row(int* pivots, index place) noexcept nogil:
    """The row that pivoting brought to this place."""
    cdef index i, row = pivots[place] - 1
    for i in range(place - 1, -1, -1):
        row = i if pivots[i] - 1 == row else row
    return row


cdef inline void store_panel(Substitution* s, real* panel, index width, index left, index columns) noexcept nogil:
    cdef Stack* x = &s.stacks[2]
    cdef real* target = <real*>x.data + left * x.column_stride
    cdef index i, c
    if s.job.inverts and s.pivots:  # The inverse of the factors has its columns in the pivots' order.
        for c in range(columns):
            target = <real*>x.data + original_row(s.pivots, left + c) * x.column_stride
            for i in range(x.rows):
                target[i * x.row_stride] = panel[i * width + c]
    elif by_rows(x, 1):
        for i in range(x.rows):
            copy_line(target + i * x.row_stride, panel + i * width, columns)
    else:
        transpose(target, x.column_stride, panel, width, x.rows, columns, False)


cdef void substitute_panels(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Substitution* s = <Substitution*>context
    cdef Job* job = s.job
    cdef real* panel = <real*>workspace
    cdef real* t = <real*>s.stacks[0].data
    cdef index n = s.stacks[0].rows, row = s.stacks[0].row_stride, column = s.stacks[0].column_stride
    cdef index item, left, columns, width, first
    if (job.method == FACTORED or job.method == POSITIVE) and not job.lower:
        row, column = column, row
    for item in range(start, stop):
        left = item * s.columns
        columns = min(s.columns, s.stacks[2].columns - left)
        width, first = padded(columns, WIDTH), left if job.inverts else 0
        load_panel(s, panel, width, left, columns)
        if job.method == TRIANGULAR:
            sweep_panel(t, row, column, job.lower, job.unit_diagonal, panel, width, 0, n)
        elif job.method == GENERAL:
            sweep_panel(t, row, column, True, True, panel, width, first, n)
            sweep_panel(t, row, column, False, False, panel, width, 0, n)
        else:
            sweep_panel(t, row, column, True, False, panel, width, first, n)
            sweep_panel(t, column, row, False, False, panel, width, 0, n)
        store_panel(s, panel, width, left, columns)
        if sum_lanes(taint_of(panel, n * width, splat(0))) != 0:
            s.tainted = True


cdef bint substitute_many(Job* job, Stack* stacks, int* pivots, void* workspace) noexcept nogil:
    """One system, whose matrix is already factored. Returns whether the solution has anything that is not finite."""
    cdef index n = stacks[0].rows, columns = stacks[2].columns
    cdef Substitution s = Substitution(job, stacks, pivots, widest_tile() * WIDTH, False)
    if n > 64:  # Narrower panels, if that gives each thread one.
        s.columns = min(s.columns, padded((columns + team_size - 1) // team_size, WIDTH))
    cdef index panels = 1 if columns <= s.columns else (columns + s.columns - 1) // s.columns
    spread(substitute_panels, &s, panels, n * n * s.columns / (8.0 * WIDTH), 1, workspace)
    return s.tainted

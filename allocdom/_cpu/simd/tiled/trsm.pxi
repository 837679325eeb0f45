# Substitution with several right-hand sides. An item is a panel of them, which is solved in the workspace.
# There, each solved row of complex numbers is followed by i times itself.

cdef struct Substitution:
    Job* job
    Stack* stacks
    int* pivots    # as getrf gives them, or NULL
    index columns  # in a panel
    bint not_finite


cdef inline void sweep_numbers(
    const real* t, index row, index column, bint lower, bint unit, real sign, real* x, index width, index first,
    index n, int reals,
) noexcept nogil:
    cdef index stride = width * reals, vectors = <size_t>width // WIDTH, done = first, stop, i, j, v
    cdef const real* entry
    cdef real* line
    cdef vec total, known
    cdef int part
    if not lower:
        t, x, row, column, stride = t + (n - 1) * (row + column), x + (n - 1) * stride, -row, -column, -stride
    cdef Product p = subtraction(0, row, column, stride)
    while done < n:
        stop, p.depth = min(done + (6 if REGISTERS == 32 else 4), n), done - first  # one tile high
        for part in range(reals if p.depth else 0):
            entry, p.alpha = t + done * row + first * column + part, -sign if part else -1
            multiply(&p, entry, x + first * stride + part * width, x + done * stride, stop - done, width)
        for i in range(done, stop):
            for v in range(vectors):
                line = x + v * WIDTH
                total = load(line + i * stride)
                for j in range(done, i):
                    entry = t + i * row + j * column
                    known = load(line + j * stride)
                    total = less_multiple(total, known, entry[0], sign * imaginary_part(entry, reals), reals)
                if not unit:
                    entry = t + i * (row + column)
                    total = quotient(total, entry[0], sign * imaginary_part(entry, reals), reals)
                store(line + i * stride, total)
                if reals == 2:
                    store(line + i * stride + width, times_i(total))
        done = stop


cdef void sweep_panel(
    Job* job, Stack t, bint lower, bint unit, bint conjugate, real* x, index width, index first
) noexcept nogil:
    """x has rows of `width` real numbers, in whole vectors. Those before the `first` to be solved hold zeros."""
    cdef real sign = -1 if conjugate else 1
    if job.reals_per_element == 1:
        sweep_numbers(<real*>t.data, t.row_stride, t.column_stride, lower, unit, 1, x, width, first, t.rows, 1)
    else:
        sweep_numbers(<real*>t.data, t.row_stride, t.column_stride, lower, unit, sign, x, width, first, t.rows, 2)


cdef inline Stack columns_from(Stack* stack, index left, index columns) noexcept nogil:
    cdef Stack part = stack[0]
    part.data, part.columns = <real*>stack.data + left * stack.column_stride, columns
    return part


cdef inline void load_panel(Substitution* s, Stack panel, index width, index left) noexcept nogil:
    cdef real* x = <real*>panel.data
    cdef vec* line
    cdef vec* other
    cdef index vectors = <size_t>width // WIDTH, stride = panel.row_stride, i, v
    if solving(s.job).inverts:
        fill_line(x, 0, panel.rows * stride)
        for i in range(panel.columns):
            x[(left + i) * stride + i * s.job.reals_per_element] = 1
        return
    for i in range(panel.rows):  # Lanes past the last column must be finite.
        store(x + i * stride + width - WIDTH, splat(0))
    copy_matrix(s.job, columns_from(&s.stacks[1], left, panel.columns), panel)
    for i in range(panel.rows if s.pivots else 0):
        line, other = <vec*>(x + i * stride), <vec*>(x + (s.pivots[i] - 1) * stride)
        for v in range(vectors):
            line[v], other[v] = other[v], line[v]


cdef inline index original_row(int* pivots, index place) noexcept nogil:
    """The row that pivoting brought to this place."""
    cdef index i, row = pivots[place] - 1
    for i in range(place - 1, -1, -1):
        row = i if pivots[i] - 1 == row else row
    return row


cdef inline void store_panel(Substitution* s, Stack panel, index left) noexcept nogil:
    cdef Stack* x = &s.stacks[2]
    cdef index c, i
    cdef int part
    if solving(s.job).inverts and s.pivots:  # The inverse of the factors has its columns in the pivots' order.
        for c in range(panel.columns):
            source = <real*>panel.data + c * s.job.reals_per_element
            target = <real*>x.data + original_row(s.pivots, left + c) * x.column_stride
            for part in range(s.job.reals_per_element):
                for i in range(panel.rows):
                    target[i * x.row_stride + part] = source[i * panel.row_stride + part]
    else:
        copy_matrix(s.job, panel, columns_from(x, left, panel.columns))


cdef void substitute_panels(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Substitution* s = <Substitution*>context
    cdef Job* job = s.job
    cdef real* x = <real*>workspace
    cdef Stack t = s.stacks[0], below = t, above = t, panel
    cdef index item, left, columns, width, first
    flip(&above if solving(job).lower else &below)
    for item in range(start, stop):
        left = item * s.columns
        columns = min(s.columns, s.stacks[2].columns - left)
        width, first = padded(columns * job.reals_per_element, WIDTH), left if solving(job).inverts else 0
        panel = Stack(x, t.rows, columns, width * job.reals_per_element, job.reals_per_element, 0)
        load_panel(s, panel, width, left)
        if solving(job).method == TRIANGULAR:
            sweep_panel(job, t, solving(job).lower, solving(job).unit_diagonal, solving(job).conjugate, x, width, 0)
        elif s.pivots:
            sweep_panel(job, t, True, True, False, x, width, first)
            sweep_panel(job, t, False, False, False, x, width, 0)
        else:
            sweep_panel(job, below, True, False, not solving(job).lower, x, width, first)
            sweep_panel(job, above, False, False, solving(job).lower, x, width, 0)
        store_panel(s, panel, left)
        if sum_lanes(nan_unless_finite(x, t.rows * panel.row_stride, splat(0))) != 0:
            s.not_finite = True


cdef bint substitute_many(Job* job, Stack* stacks, int* pivots, void* workspace) noexcept nogil:
    cdef index n = stacks[0].rows, columns = stacks[2].columns
    cdef Substitution s = Substitution(job, stacks, pivots, widest_tile() * WIDTH >> (job.reals_per_element - 1), False)
    if n > 64:  # Narrower panels, if that gives each thread one.
        s.columns = min(s.columns, padded((columns + team_size - 1) // team_size, WIDTH // job.reals_per_element))
    cdef index panels = 1 if columns <= s.columns else (columns + s.columns - 1) // s.columns
    spread(
        substitute_panels, &s, panels,
        n * n * s.columns * job.reals_per_element * job.reals_per_element / (8.0 * WIDTH), 1, workspace
    )
    return s.not_finite

# Substitution with one real right-hand side. Read backwards, with `step` -1, an upper triangle is a lower one.

cdef struct Triangle:
    Job* job
    Stack* stacks
    bint not_finite

# A look at the diagonal and the triangle that substitution does not read.
cdef struct UnusedTriangle:
    const real* lines
    index stride, n
    bint trailing
    vec taint


cdef inline UnusedTriangle unused_triangle(Job* job, Stack* t) noexcept nogil:
    return UnusedTriangle(
        <real*>t.data, as_stored(t, 1).row_stride, t.rows, solving(job).lower == by_rows(t, 1), splat(0)
    )


cdef inline void scan_band(UnusedTriangle* unused, index first) noexcept nogil:
    """Four lines from `first`, or the last four."""
    cdef index i = min(first, unused.n - 4), stride = unused.stride
    cdef index j = first_vector(i) if unused.trailing else 0, stop = unused.n if unused.trailing else i + 4
    cdef const real* line = unused.lines + i * stride
    cdef vec taints[4]
    cdef int r
    for r in range(4):
        taints[r] = splat(0)
    while j + WIDTH < stop:
        for r in range(4):
            taints[r] += load(line + r * stride + j) * splat(0)
        j += WIDTH
    for r in range(4):
        taints[r] += load_first(line + r * stride + j, stop - j) * splat(0)
    unused.taint += taints[0] + taints[1] + (taints[2] + taints[3])


cdef inline void solve_corner(
    const real* t, index row, index column, real* sums, real* x, index step, bint unit, int size
) noexcept nogil:
    """A block on the diagonal, given what remains of its right-hand sides."""
    cdef int r, k
    for r in range(size):
        for k in range(r):
            sums[r] -= t[r * row + k * column] * sums[k]
        if not unit:
            sums[r] /= t[r * (row + column)]
        x[r * step] = sums[r]


cdef inline void solve_rows(
    const real* t, index row, index step, real* x, index known, bint unit, int rows
) noexcept nogil:
    """The next `rows` unknowns. t starts at their first row, which is contiguous."""
    # The latest unknowns are left to scalar code: a vector load would wait for their stores.
    cdef index early = known - 4 if known >= 16 else 0, j = 0, start = 0 if step > 0 else 1 - early
    cdef vec products[4]
    cdef real sums[4]
    cdef int r
    for r in range(rows):
        sums[r], products[r] = x[(known + r) * step], splat(0)
    if early:
        while j + WIDTH <= early:
            for r in range(rows):
                products[r] += load(t + r * row + start + j) * load(x + start + j)
            j += WIDTH
        for r in range(rows):
            if j < early:
                products[r] += load_first(t + r * row + start + j, early - j) * load_first(x + start + j, early - j)
            sums[r] -= sum_lanes(products[r])
    for j in range(early, known):
        for r in range(rows):
            sums[r] -= t[r * row + j * step] * x[j * step]
    solve_corner(t + known * step, row, step, sums, x + known * step, step, unit, rows)


cdef inline void solve_columns(
    const real* t, index column, index step, real* x, real* rest, index first, index n, bint unit, int columns
) noexcept nogil:
    """The unknowns from `first`, which are then taken from what is left in `rest`. Columns are contiguous."""
    cdef index j = first_vector(first + columns) if step > 0 else 0, stop = n if step > 0 else first + 1 - columns
    cdef real sums[4]
    cdef vec line
    cdef int c
    t += first * column
    for c in range(columns):
        sums[c] = rest[first + c * step]
    solve_corner(t + first, step, column * step, sums, x + first, step, unit, columns)
    while j < stop:  # Lanes whose unknowns are solved become garbage.
        line = load(rest + j)
        for c in range(columns):
            line -= load_first(t + c * step * column + j, lanes_in(stop - j)) * splat(sums[c])
        store(rest + j, line)
        j += WIDTH


cdef inline void sweep(
    const real* t, index row, index column, index step, real* x, real* rest, index n, bint unit, UnusedTriangle* unused
) noexcept nogil:
    """Any scan goes in between, where the processor would only wait for divisions."""
    cdef index origin = 0 if step > 0 else n - 1, done = 0
    cdef const real* corner = t + origin * (row + column)
    if column == 1:
        while done + 4 <= n:
            solve_rows(corner + done * step * row, step * row, step, x + origin, done, unit, 4)
            if unused:
                scan_band(unused, done)
            done += 4
        while done < n:
            solve_rows(corner + done * step * row, step * row, step, x + origin, done, unit, 1)
            done += 1
        return
    while done < n:
        store(rest + done, load_first(x + done, lanes_in(n - done)))
        done += WIDTH
    done = 0
    while done + 4 <= n:
        solve_columns(t, column, step, x, rest, origin + done * step, n, unit, 4)
        if unused:
            scan_band(unused, done)
        done += 4
    while done < n:
        solve_columns(t, column, step, x, rest, origin + done * step, n, unit, 1)
        done += 1


cdef void substitute_one(
    const real* t, index row, index column, bint lower, bint unit, real* x, real* rest, index n, UnusedTriangle* unused
) noexcept nogil:
    """x is contiguous. `rest` has room for it in whole vectors."""
    if lower:
        sweep(t, row, column, 1, x, rest, n, unit, unused)
    else:
        sweep(t, row, column, -1, x, rest, n, unit, unused)
    if unused and n % 4:
        scan_band(unused, n)


cdef inline bint solve_triangle(Job* job, Stack* stacks, UnusedTriangle* unused, void* workspace) noexcept nogil:
    """Returns whether the solution has anything that is not finite."""
    cdef index n = stacks[0].rows, row = stacks[0].row_stride, column = stacks[0].column_stride, i
    cdef index b_step = stacks[1].row_stride, x_step = stacks[2].row_stride
    cdef real* t = <real*>stacks[0].data
    cdef real* b = <real*>stacks[1].data
    cdef real* x = <real*>stacks[2].data
    cdef real* rest = <real*>workspace
    cdef real* line = x if x_step == 1 else rest + padded(n, WIDTH)
    if b_step == 1:
        copy_line(line, b, n)
    for i in range(0 if b_step == 1 else n):
        line[i] = b[i * b_step]
    if solving(job).method == TRIANGULAR:
        substitute_one(t, row, column, solving(job).lower, solving(job).unit_diagonal, line, rest, n, unused)
    else:
        if not solving(job).lower:
            row, column = column, row
        substitute_one(t, row, column, True, False, line, rest, n, unused)
        substitute_one(t, column, row, False, False, line, rest, n, NULL)
    for i in range(0 if x_step == 1 else n):
        x[i * x_step] = line[i]
    # Every unknown goes into the last.
    return not fabs(line[n - 1 if solving(job).method == TRIANGULAR and solving(job).lower else 0]) < INFINITY


cdef void solve_and_scan(void* context, index start, index stop, void* workspace) noexcept nogil:
    """Two items, which two threads can take."""
    cdef Triangle* triangle = <Triangle*>context
    cdef UnusedTriangle unused = unused_triangle(triangle.job, triangle.stacks)
    cdef index band
    if start == 0:
        triangle.not_finite = solve_triangle(triangle.job, triangle.stacks, &unused if stop == 2 else NULL, workspace)
    for band in range(0 if start == 0 else (unused.n + 3) // 4):
        scan_band(&unused, 4 * band)
    if sum_lanes(unused.taint) != 0:
        set_flag(&triangle.job.saw_nonfinite)


cdef int explain_nonfinite(Job* job, Stack* stacks) noexcept nogil:
    """The number of the first zero pivot, or 0."""
    cdef index i
    cdef real pivot
    scan_matrix(job, stacks[0])
    scan_matrix(job, stacks[1])
    for i in range(0 if solving(job).unit_diagonal else stacks[0].rows):
        pivot = (<real*>stacks[0].data)[i * (stacks[0].row_stride + stacks[0].column_stride)]
        if not (pivot > 0 or pivot < 0):
            return i + 1
    return 0


cdef void solve_triangles(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """A zero pivot shows in the solution, as does NaN in the triangle or on the right. Only then is it looked for."""
    cdef Stack current[3]
    cdef Triangle triangle = Triangle(job, &current[0], False)
    cdef index n = stacks[0].rows, matrix
    cdef int slot
    for matrix in range(count):
        for slot in range(3):
            current[slot] = matrix_at(job, &stacks[slot], matrix)
        if solving(job).transposed:
            flip(&current[0])
        if stacks[2].columns > 1:
            scan_matrix(job, current[0])
            triangle.not_finite = substitute_many(job, current, NULL, workspace)
        elif not job.check_finite or n < 4:
            solve_and_scan(&triangle, 0, 1, workspace)
            scan_matrix(job, current[0])
        else:
            spread(solve_and_scan, &triangle, 2, 0.01 * n * n * sizeof(real), 1, workspace)
        report(job, stacks, matrix, explain_nonfinite(job, current) if triangle.not_finite else 0)

# Substitution with one right-hand side. Read backwards, with `step` -1, an upper triangle is a lower one.

cdef enum:
    SCANNED_APART_FROM = 12  # Below this order, one look at the whole matrix costs less than one at a triangle.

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


cdef inline vec complex_dot(const real* line, const real* x, index length, real sign) noexcept nogil:
    """In the first two lanes. A `sign` of -1 conjugates the line."""
    cdef vec straight = splat(0), crossed = splat(0), known, entries
    cdef index i = 0
    while i < length:
        entries, known = load_first(line + i, lanes_in(length - i)), load_first(x + i, lanes_in(length - i))
        straight, crossed, i = straight + entries * known, crossed + entries * swap_blocks(known, 1), i + WIDTH
    cdef vec total = even_blocks(straight, crossed, 1) + odd_blocks(-straight, crossed, 1) * splat(sign)
    return sum_pairs(total)


cdef void sweep_complex(Stack t, bint lower, bint unit, bint conjugate, real* x, real* rest) noexcept nogil:
    """One unknown at a time. As in `solve_columns`, lanes of `rest` whose unknowns are solved become garbage."""
    cdef real sign = -1 if conjugate else 1
    cdef index length = 2 * t.rows, done, j, i, stop
    cdef real* diagonal
    cdef vec unknown, signs = even_blocks(splat(1), splat(sign), 1), entries
    copy_line(rest, x, length)
    for done in range(t.rows):
        j = done if lower else t.rows - 1 - done
        diagonal, unknown = <real*>t.data + j * (t.row_stride + t.column_stride), load_first(rest + 2 * j, 2)
        if by_rows(&t, 2):
            i = -2 * done if lower else 2
            unknown -= complex_dot(diagonal + i, x + 2 * j + i, 2 * done, sign)
        if not unit:
            unknown = quotient(unknown, diagonal[0], sign * diagonal[1], 2)
        store_first(x + 2 * j, unknown, 2)
        i, stop = first_vector(2 * j + 2) if lower else 0, length if lower else 2 * j
        while i < stop and not by_rows(&t, 2):
            entries = load_first(diagonal - 2 * j + i, lanes_in(stop - i)) * signs
            store(rest + i, less_multiple(load(rest + i), entries, lane_of(unknown, 0), lane_of(unknown, 1), 2))
            i += WIDTH


cdef void sweep_real(Stack* t, bint lower, bint unit, real* x, real* rest, UnusedTriangle* unused) noexcept nogil:
    if lower:
        sweep(<real*>t.data, t.row_stride, t.column_stride, 1, x, rest, t.rows, unit, unused)
    else:
        sweep(<real*>t.data, t.row_stride, t.column_stride, -1, x, rest, t.rows, unit, unused)
    if unused and t.rows % 4:
        scan_band(unused, t.rows)


cdef inline void sweep_vector(
    Stack* t, bint lower, bint unit, bint conjugate, real* x, real* rest, UnusedTriangle* unused, int reals
) noexcept nogil:
    """x is contiguous. `rest` has room for it in whole vectors."""
    if reals == 1:
        sweep_real(t, lower, unit, x, rest, unused)
    else:
        sweep_complex(t[0], lower, unit, conjugate, x, rest)


cdef inline bint substitute_numbers(
    Job* job, Stack* stacks, int* pivots, UnusedTriangle* unused, real* rest, int reals
) noexcept nogil:
    cdef SolveOptions* options = solving(job)
    cdef Stack* t = &stacks[0]
    cdef Stack turned
    cdef index n = t.rows, b_step = stacks[1].row_stride, x_step = stacks[2].row_stride, i
    cdef real* x = <real*>stacks[2].data
    cdef real* line = x if x_step == reals else rest + padded(n * reals, WIDTH)
    cdef real kept[2]
    if b_step == reals:
        copy_line(line, <real*>stacks[1].data, n * reals)
    for i in range(0 if b_step == reals else n):
        memcpy(line + i * reals, <real*>stacks[1].data + i * b_step, reals * sizeof(real))
    if options.method == TRIANGULAR:
        sweep_vector(t, options.lower, options.unit_diagonal, options.conjugate, line, rest, unused, reals)
    elif pivots:
        for i in range(n):
            memcpy(kept, line + (pivots[i] - 1) * reals, reals * sizeof(real))
            memmove(line + (pivots[i] - 1) * reals, line + i * reals, reals * sizeof(real))
            memcpy(line + i * reals, kept, reals * sizeof(real))
        sweep_vector(t, True, True, False, line, rest, NULL, reals)
        sweep_vector(t, False, False, False, line, rest, NULL, reals)
    else:
        turned = Stack(t.data, n, n, t.column_stride, t.row_stride, 0)
        sweep_vector(t if options.lower else &turned, True, False, not options.lower, line, rest, unused, reals)
        sweep_vector(&turned if options.lower else t, False, False, options.lower, line, rest, NULL, reals)
    for i in range(0 if x_step == reals else n):
        memcpy(x + i * x_step, line + i * reals, reals * sizeof(real))
    # Every unknown goes into the last that is found.
    line += (n - 1) * reals if options.method == TRIANGULAR and options.lower else 0
    return not fabs(line[0]) + fabs(imaginary_part(line, reals)) < INFINITY


cdef bint substitute_one(Job* job, Stack* stacks, int* pivots, UnusedTriangle* unused, void* workspace) noexcept nogil:
    if job.reals_per_element == 1:
        return substitute_numbers(job, stacks, pivots, unused, <real*>workspace, 1)
    return substitute_numbers(job, stacks, pivots, NULL, <real*>workspace, 2)


cdef bint substitute(Job* job, Stack* stacks, int* pivots, void* workspace) noexcept nogil:
    """One system, whose matrix is already factored. Returns whether the solution has anything that is not finite."""
    if stacks[2].columns == 1 and not solving(job).inverts:
        return substitute_one(job, stacks, pivots, NULL, workspace)
    return substitute_many(job, stacks, pivots, workspace)


cdef void solve_and_scan(void* context, index start, index stop, void* workspace) noexcept nogil:
    """Two items, which two threads can take."""
    cdef Triangle* triangle = <Triangle*>context
    cdef Job* job = triangle.job
    cdef UnusedTriangle unused = unused_triangle(job, triangle.stacks)
    cdef index band
    if start == 0:
        triangle.not_finite = substitute_one(job, triangle.stacks, NULL, &unused if stop == 2 else NULL, workspace)
    if stop == 2 and job.reals_per_element == 2:
        scan_matrix(job, &triangle.stacks[0])
        return
    for band in range(0 if start == 0 else (unused.n + 3) // 4):
        scan_band(&unused, 4 * band)
    if sum_lanes(unused.taint) != 0:
        set_flag(&job.saw_nonfinite)


cdef int explain_nonfinite(Job* job, Stack* stacks) noexcept nogil:
    """The number of the first zero pivot, or 0."""
    cdef index i
    cdef real* pivot
    scan_matrix(job, &stacks[0])
    scan_matrix(job, &stacks[1])
    for i in range(0 if solving(job).unit_diagonal else stacks[0].rows):
        pivot = <real*>stacks[0].data + i * (stacks[0].row_stride + stacks[0].column_stride)
        if not fabs(pivot[0]) + fabs(imaginary_part(pivot, job.reals_per_element)) > 0:
            return i + 1
    return 0


cdef inline int solve_triangle(Job* job, Stack* system, void* workspace) noexcept nogil:
    """A zero pivot shows in the solution, as does NaN in the triangle or on the right. Only then is it looked for."""
    cdef Triangle triangle = Triangle(job, system, False)
    cdef index n = system.rows
    if system[2].columns > 1 or not job.check_finite or n < SCANNED_APART_FROM:
        scan_matrix(job, system)
        triangle.not_finite = substitute(job, system, NULL, workspace)
    else:
        spread(solve_and_scan, &triangle, 2, 0.01 * n * n * element_bytes(job), 1, workspace)
    return explain_nonfinite(job, system) if triangle.not_finite else 0


cdef void solve_triangles(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef Stack current[3]
    cdef bint needs_own_stacks = count > 1 or solving(job).transposed
    cdef index matrix
    cdef int slot
    for matrix in range(count):
        for slot in range(3 if needs_own_stacks else 0):
            current[slot] = matrix_at(job, &stacks[slot], matrix)
        if solving(job).transposed:
            flip(&current[0])
        report(job, stacks, matrix, solve_triangle(job, &current[0] if needs_own_stacks else stacks, workspace))

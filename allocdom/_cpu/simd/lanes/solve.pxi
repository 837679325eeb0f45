# Solving stacks[0] @ stacks[2] = stacks[1], with info in stacks[3]. The last two matrices are stored alike.

cdef inline number divided(number a, number b) noexcept nogil:
    cdef vec scale
    if number is vec:
        return a / b
    else:
        scale = splat(1) / magnitude(b)  # so that the squares cannot overflow
        a, b = scaled(a, scale), scaled(b, scale)
        return scaled(
            cvec(a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im), splat(1) / (b.re * b.re + b.im * b.im)
        )


cdef inline vec magnitude(number a) noexcept nogil:
    if number is vec:
        return absolute(a)
    else:
        return absolute(a.re) + absolute(a.im)


cdef inline number conjugated(number a, bint conjugate) noexcept nogil:
    if number is cvec:
        if conjugate:
            a.im = -a.im
    return a


cdef inline void swap_where(number* a, number* b, vec distance) noexcept nogil:
    """In the lanes where `distance` is 0."""
    cdef vec* first = <vec*>a
    cdef vec* second = <vec*>b
    cdef vec kept
    cdef size_t part
    for part in range(sizeof(number) // sizeof(vec)):
        kept = first[part]
        first[part] = if_less(distance, splat(0.5), second[part], kept)
        second[part] = if_less(distance, splat(0.5), kept, second[part])


cdef inline void substitute(
    number* t, Lanes form, bint lower, bint conjugate, bint unit, number* x, Lanes x_form, index n, index columns
) noexcept nogil:
    cdef index row = form.row, column = form.column, x_row = x_form.row, i, j, c
    cdef number known
    cdef number* unknowns
    if not lower:  # Read backwards, an upper triangle is a lower one.
        t, x = t + (n - 1) * (row + column), x + (n - 1) * x_row
        row, column, x_row = -row, -column, -x_row
    for j in range(n):
        for c in range(columns):
            unknowns = x + c * x_form.column
            known = unknowns[j * x_row]
            if not unit:
                known = divided(known, conjugated(t[j * (row + column)], conjugate))
                unknowns[j * x_row] = known
            for i in range(j + 1, n):
                unknowns[i * x_row] = less_product(unknowns[i * x_row], known, t[i * row + j * column], conjugate)


cdef inline void eliminate(number* a, Lanes form, number* x, Lanes x_form, index n, index columns) noexcept nogil:
    """Gaussian elimination in which each lane picks its own pivots. Leaves the upper triangle, and x to match."""
    cdef index row = form.row, column = form.column, i, j, c
    cdef vec best, chosen, size, distance
    cdef number factor
    for j in range(n - 1):
        best, chosen = magnitude(a[j * (row + column)]), splat(<real>j)
        for i in range(j + 1, n):
            size = magnitude(a[i * row + j * column])
            chosen, best = if_less(best, size, splat(<real>i), chosen), larger(best, size)
        for i in range(j + 1, n):
            distance = absolute(chosen - splat(<real>i))
            if n <= 8 or any_less(distance, splat(0.5)):  # With few rows, the guess costs more than the swap.
                for c in range(j, n):
                    swap_where(&a[j * row + c * column], &a[i * row + c * column], distance)
                for c in range(columns):
                    swap_where(&x[j * x_form.row + c * x_form.column], &x[i * x_form.row + c * x_form.column], distance)
        for i in range(j + 1, n):
            factor = divided(a[i * row + j * column], a[j * (row + column)])
            for c in range(j + 1, n):
                a[i * row + c * column] = less_product(a[i * row + c * column], factor, a[j * row + c * column], False)
            for c in range(columns):
                x[i * x_form.row + c * x_form.column] = less_product(
                    x[i * x_form.row + c * x_form.column], factor, x[j * x_form.row + c * x_form.column], False
                )


cdef inline vec first_zero_pivot(number* t, index step, index n) noexcept nogil:
    cdef vec info = splat(0)
    cdef index j
    for j in range(n - 1, -1, -1):
        info = if_less(splat(0), magnitude(t[j * step]), info, splat(<real>(j + 1)))
    return info


cdef inline vec estimate_condition(number* u, Lanes form, index n, number* y) noexcept nogil:
    """A lower bound for an upper triangle: it solves for the right-hand side of ones whose signs make y grow most."""
    cdef vec largest = splat(0), growth = splat(0)
    cdef number total
    cdef index i, j
    for i in range(n):
        set_real(&y[i], splat(0))
    for j in range(n - 1, -1, -1):
        total = y[j]
        (<vec*>&total)[0] += if_less(real_part(total), splat(0), splat(-1), splat(1))
        total = divided(total, u[j * (form.row + form.column)])
        growth, largest = larger(growth, magnitude(total)), larger(largest, magnitude(u[j * (form.row + form.column)]))
        for i in range(j):
            y[i] = less_product(y[i], total, u[i * form.row + j * form.column], False)
            largest = larger(largest, magnitude(u[i * form.row + j * form.column]))
    return growth * largest


cdef inline vec solve_group(
    Job* job, number* a, Lanes form, number* x, Lanes x_form, index n, index columns
) noexcept nogil:
    cdef Lanes below = form if job.lower else transposed(form)
    cdef vec info = splat(0), condition = splat(0)
    cdef index j
    if job.method == POSITIVE:
        for j in range(n):
            info = factor_column(a, n, below.row, below.column, j, info)
        condition = estimate_condition(a, transposed(below), n, x + n * columns)
        condition *= condition
    elif job.method == GENERAL:
        eliminate(a, form, x, x_form, n, columns)
        condition = estimate_condition(a, form, n, x + n * columns)
    if job.method != POSITIVE and not job.unit_diagonal:
        info = first_zero_pivot(a, form.row + form.column, n)

    if job.method == POSITIVE or job.method == FACTORED:
        substitute(a, below, True, not job.lower, False, x, x_form, n, columns)
        substitute(a, transposed(below), False, job.lower, False, x, x_form, n, columns)
    else:
        substitute(
            a, form, job.method == TRIANGULAR and job.lower, job.conjugate, job.unit_diagonal, x, x_form, n, columns
        )
    # The estimate is low, so anything near the edge is left for a closer look.
    condition = if_less(condition * splat(<real>(8 * n)), splat(1 / EPSILON), splat(0), splat(DOUBTFUL))
    return if_less(splat(0), info, info, condition)


cdef void solve_lanes(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef index n = stacks[0].rows, columns = stacks[2].columns, first = 0, i
    cdef vec* a = <vec*>workspace
    cdef vec* x = a + n * n * job.reals_per_element
    cdef Lanes form = lanes_like(&stacks[0], job.reals_per_element, a, 0), x_form = lanes_like(
        &stacks[2], job.reals_per_element, x, 0
    )
    cdef vec info
    while first < count:
        gather(job, form, 0, &stacks[0], first, count)
        prefetch_part(
            &stacks[0], first + WIDTH, WIDTH if n <= 8 and count > WIDTH else 0, n * n * job.reals_per_element, 0, 1
        )
        if job.inverts:
            for i in range(n * n * job.reals_per_element):
                x[i] = splat(0)
            for i in range(n):
                x[i * (n + 1) * job.reals_per_element] = splat(1)
        else:
            gather(job, x_form, 0, &stacks[1], first, count)
        if job.reals_per_element == 1:
            info = solve_group(job, a, form, x, x_form, n, columns)
        else:
            info = solve_group(job, <cvec*>a, form, <cvec*>x, x_form, n, columns)
        scatter(job, x, 0, &stacks[2], first, count)
        report_lanes(job, &stacks[2], &stacks[3], first, lanes_in(count - first), info)
        first += WIDTH

# Cholesky across a batch. It factors stacks[0] into stacks[1], stored the same way, with LAPACK's codes in stacks[2].

cdef inline void eliminate_rows(
    number* rows, number* pivot_row, index row, index column, index done, vec inverse, int count
) noexcept nogil:
    cdef number sums[4]
    cdef number shared
    cdef index k
    cdef int r
    for r in range(count):
        sums[r] = rows[r * row + done * column]
    for k in range(done):
        shared = pivot_row[k * column]
        for r in range(count):
            sums[r] = less_product(sums[r], rows[r * row + k * column], shared, True)
    for r in range(count):
        rows[r * row + done * column] = scaled(sums[r], inverse)


cdef inline vec factor_column(number* a, index n, index row, index column, index j, vec info) noexcept nogil:
    """Column j of the lower factor, with zeros in row j. Gives lanes that fail here first the info j + 1."""
    cdef number* pivot_row = a + j * row
    cdef number diagonal = pivot_row[j * column]
    cdef vec zero = splat(0), failed = splat(<real>(j + 1))
    cdef index i = j + 1, k
    for k in range(j):
        diagonal = less_product(diagonal, pivot_row[k * column], pivot_row[k * column], True)
    cdef vec pivot = real_part(diagonal), root = vec_sqrt(pivot), inverse = splat(1) / root
    set_real(&pivot_row[j * column], root)
    while i + 4 <= n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 4)
        i += 4
    if i + 2 <= n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 2)
        i += 2
    if i < n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 1)
    for i in range(j + 1, n):
        set_real(&pivot_row[i * column], zero)
    return if_less(zero, info, info, if_less(zero, pivot, if_less(pivot, splat(<real>INFINITY), zero, failed), failed))


cdef void cholesky_lanes(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef index n = stacks[0].rows, size = n * n * job.reals_per_element, first = 0, j
    cdef int gap = n % 16 == 0  # so that the rows of a column do not compete for the same cache sets
    cdef index room = size + gap * n * job.reals_per_element
    cdef Lanes a = lanes_like(&stacks[1], job.reals_per_element, workspace, gap), stored = a
    cdef vec* memory = <vec*>workspace
    cdef vec info[MOST_GROUPS]
    cdef int groups, g
    # The transpose of an upper factor is the lower factor of the transposed matrix.
    if not job.lower:
        a = transposed(a)
    while first < count:
        groups = groups_for(size, count - first)
        for g in range(groups):
            gather(job, Lanes(memory + g * room, stored.row, stored.column), gap, &stacks[0], first + g * WIDTH, count)
            info[g] = splat(0)
        for j in range(n):
            prefetch_part(&stacks[0], first + groups * WIDTH, groups * WIDTH, size, j, n)
            prefetch_part(&stacks[1], first, groups * WIDTH, size, j, n)
            for g in range(groups):
                if job.reals_per_element == 1:
                    info[g] = factor_column(memory + g * room, n, a.row, a.column, j, info[g])
                else:
                    info[g] = factor_column(<cvec*>(memory + g * room), n, a.row, a.column, j, info[g])
        for g in range(groups):
            scatter(job, memory + g * room, gap, &stacks[1], first, count)
            report_lanes(job, &stacks[1], &stacks[2], first, lanes_in(count - first), info[g])
            first += WIDTH

"""The singular value decomposition across a batch, and the polar decomposition that follows from it."""

from allocdom._cpu.options.svd cimport LEFT_POLAR, VALUES, VECTORS, svd_options

include "bidiagonal.pxi"


cdef inline void find_vectors(number* unused, Reduction* reduction, int side, vec* ranks, Lanes target) noexcept nogil:
    """Columns get the singular vectors of one side, in the order of `ranks` unless that is NULL."""
    cdef index n = reduction.a.columns, reals = sizeof(number) // sizeof(vec), i, j
    cdef vec* of_b = reduction.b.vectors[side]
    cdef vec* column
    if number is cvec or target.rows > n:
        set_identity(unused, target)
    for j in range(n):
        column = <vec*>(<number*>target.data + j * target.column)
        if ranks:
            pick_line(of_b, n, ranks, n, j, column, target.row * reals, n)
        else:
            for i in range(n):
                column[i * target.row * reals] = of_b[j * n + i]
    apply_reflections(unused, reduction, side, False, target)


cdef inline void finish_svd(number* unused, Reduction* reduction, Group* group, vec* scratch) noexcept nogil:
    cdef Lanes u = group.operands[1], v = transposed(group.operands[3])
    cdef index n = reduction.a.columns, i, j
    cdef number turn
    cdef number* element
    rank_singular_values(reduction, scratch, scratch + n, <vec*>group.operands[2].data)
    find_vectors(unused, reduction, is_wide(group), scratch + n, u)
    find_vectors(unused, reduction, not is_wide(group), scratch + n, v)
    for j in range(u.columns):
        turn = conjugated(fix_sign(<number*>u.data + j * u.column, u.row, u.rows), True)
        for i in range(v.rows if j < n else 0):
            element = <number*>v.data + i * v.row + j * v.column
            element[0] = product(element[0], turn)
    for i in range(span_of(v) * (sizeof(number) // sizeof(vec))):
        (<vec*>v.data)[i] += splat(0)  # The sign of a zero would show how long the other lanes took.


cdef inline void multiply_some(
    number* x, index x_length, number* y, index y_length, index n, bint conjugate_y, number* c, index column, int count
) noexcept nogil:
    cdef number sums[4]
    cdef index j
    cdef int k
    for k in range(count):
        set_real(&sums[k], splat(0))
    for j in range(n):
        for k in range(count):
            sums[k] = plus_product(sums[k], x[j * x_length], y[j * y_length + k], conjugate_y)
    for k in range(count):
        c[k * column] = sums[k]


cdef inline void multiply_row(number* x, number* y, index n, bint conjugate_y, Lanes c, index i, index length) noexcept nogil:
    """The first `length` elements of row i of c = x @ y^T. Both factors are packed by columns, and have n of them."""
    cdef number* row = <number*>c.data + i * c.row
    cdef index j = 0
    while j + 4 <= length:
        multiply_some(x + i, c.rows, y + j, c.columns, n, conjugate_y, row + j * c.column, c.column, 4)
        j += 4
    while j < length:
        multiply_some(x + i, c.rows, y + j, c.columns, n, conjugate_y, row + j * c.column, c.column, 1)
        j += 1


cdef inline void finish_polar(number* scratch, Reduction* reduction, Group* group, bint left) noexcept nogil:
    """With a = u @ s @ v^T, the factors are u @ v^T, and u @ s @ u^H or the transpose of v @ s @ v^H."""
    cdef Lanes unitary = group.operands[1], positive = group.operands[2] if left else transposed(group.operands[2])
    cdef index n = reduction.a.columns, size = positive.rows, i, j
    cdef number* u = scratch
    cdef number* v = u + unitary.rows * n
    cdef number* vectors = u if left else v
    cdef number* weighted = <number*>reduction.a.data
    cdef number* element
    find_vectors(scratch, reduction, is_wide(group), NULL, Lanes(u, unitary.rows, n, 1, unitary.rows))
    find_vectors(scratch, reduction, not is_wide(group), NULL, Lanes(v, unitary.columns, n, 1, unitary.columns))
    for i in range(unitary.rows):
        multiply_row(u, v, n, False, unitary, i, unitary.columns)
    for j in range(n):
        for i in range(size):
            weighted[j * size + i] = scaled(vectors[j * size + i], reduction.b.steps[j].d)
    cdef vec down = power_of_two(splat(-HEADROOM)), back = power_of_two(-exponent_of(reduction.unit))
    for i in range(size):
        multiply_row(weighted, vectors, n, True, positive, i, i + 1)
        for j in range(i + 1):
            element = <number*>positive.data + i * positive.row + j * positive.column
            element[0] = scaled(scaled(element[0], down), back)
            (<number*>positive.data)[j * positive.row + i * positive.column] = conjugated(element[0], True)
        set_real(element, real_part(element[0]))


cdef inline void decompose(number* unused, Job* job, Group* groups, int count) noexcept nogil:
    cdef Reduction reductions[MOST_GROUPS]
    cdef Bidiagonal* matrices[MOST_GROUPS]
    cdef vec* scratch[MOST_GROUPS]
    cdef int task = svd_options(job).task, g
    for g in range(count):
        scratch[g], matrices[g] = begin_reduction(&reductions[g], &groups[g], job.reals_per_element), &reductions[g].b
        if task != VALUES:
            scratch[g] = want_vectors(&reductions[g], scratch[g])
    cdef index n = shorter_side(groups)
    bidiagonalize(unused, reductions, groups, count)
    diagonalize(matrices, count, n)
    for g in range(count):
        if task == VALUES:
            rank_singular_values(&reductions[g], scratch[g], scratch[g] + n, <vec*>groups[g].operands[1].data)
        elif task == VECTORS:
            finish_svd(unused, &reductions[g], &groups[g], scratch[g])
        else:
            finish_polar(<number*>scratch[g], &reductions[g], &groups[g], task == LEFT_POLAR)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        decompose(<vec*>NULL, job, groups, count)
    else:
        decompose(<cvec*>NULL, job, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""The singular value decomposition across a batch, and the polar decomposition that follows from it."""

from allocdom._cpu.options.svd cimport LEFT_POLAR, VALUES, VECTORS, svd_options

include "bidiagonal.pxi"
include "results.pxi"


cdef void find_vectors(number* unused, Reduction* reduction, int side, vec* ranks, Lanes target) noexcept nogil:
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
    cdef vec* ranks = scratch + reduction.a.columns
    rank_singular_values(reduction, scratch, ranks, <vec*>group.operands[2].data)
    find_vectors(unused, reduction, is_wide(group), ranks, u)
    find_vectors(unused, reduction, not is_wide(group), ranks, v)
    fix_signs(unused, u, v)


cdef inline void finish_polar(number* unused, Reduction* reduction, Group* group, vec* s, bint left) noexcept nogil:
    """`s` is the start of the scratch that is left."""
    cdef index m = group.operands[0].rows, n = group.operands[0].columns, depth = min(m, n), j
    cdef number* u = <number*>(s + depth)
    cdef number* v = u + m * depth
    for j in range(depth):
        s[j] = reduction.b.steps[j].d
    find_vectors(unused, reduction, is_wide(group), NULL, Lanes(u, m, depth, 1, m))
    find_vectors(unused, reduction, not is_wide(group), NULL, Lanes(v, n, depth, 1, n))
    store_polar(group, left, u, s, v, m, n, reduction.scale)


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
            finish_polar(unused, &reductions[g], &groups[g], scratch[g], task == LEFT_POLAR)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        decompose(<vec*>NULL, job, groups, count)
    else:
        decompose(<cvec*>NULL, job, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""Eigenvalues and vectors of Hermitian matrices across a batch: reflections to a real tridiagonal form, then QR."""

from allocdom._cpu.options.eigh cimport *  # no-cython-lint

include "../lanes.pxi"
include "../cholesky_columns.pxi"
include "../householder.pxi"
include "../ordering.pxi"
include "../rotations.pxi"
include "generalized.pxi"
include "tridiagonal_qr.pxi"

# The parts of a group's scratch, in lengths of n vectors. Then come n `number`s of work, and the tridiagonal's vectors.
cdef enum:
    DIAGONAL, COUPLINGS, RANKS, TAUS


cdef inline Lanes lower_triangle(Job* job, Group* group, int slot) noexcept nogil:
    """An upper triangle is read as the lower one of the conjugate matrix, which has the conjugate vectors."""
    return group.operands[slot] if eigh_options(job).lower else transposed(group.operands[slot])


cdef inline vec normalize(number* a, index row, index column, index n) noexcept nogil:
    """Brings the lower triangle's largest element near to 1, and returns the factor."""
    cdef vec largest = splat(0), in_row
    cdef index i, j
    for i in range(n):
        in_row = absolute(real_part(a[i * (row + column)]))
        for j in range(i):
            in_row = larger(in_row, largest_part(a[i * row + j * column]))
        largest = larger(largest, in_row)
    cdef vec scale = unit_scale(largest)
    for i in range(n):
        for j in range(i + 1):
            a[i * row + j * column] = scaled(a[i * row + j * column], scale)
    return scale


cdef inline void reflect_both_sides(
    number* a, index row, index column, index n, number* v, number tau, number* w
) noexcept nogil:
    """a = H^H a H on the lower triangle, as a - v w^H - w v^H. `v` is whole, and has the stride `row`."""
    cdef number total, element, v_i, w_i
    cdef index i, j
    for i in range(n):
        v_i = v[i * row]
        total = scaled(v_i, real_part(a[i * (row + column)]))
        for j in range(i):
            element = a[i * row + j * column]
            total, w[j] = plus_product(total, element, v[j * row], False), plus_product(w[j], v_i, element, True)
        w[i] = total
    total = w[0]
    for i in range(1, n):
        total = plus_product(total, w[i], v[i * row], True)
    cdef vec along_v = real_part(total) * plus_square(splat(0), tau) * splat(-0.5)
    for i in range(n):
        v_i = v[i * row]
        w_i = w[i] = plus_product(scaled(v_i, along_v), w[i], tau, False)
        for j in range(i + 1):
            element = less_product(a[i * row + j * column], v_i, w[j], True)
            a[i * row + j * column] = less_product(element, w_i, v[j * row], True)


cdef inline index reflection_count(number* unused, index n) noexcept nogil:
    """The last coupling needs one only to make it real."""
    return n - 2 if number is vec else n - 1


cdef inline void tridiagonalize(number* a, index row, index column, index n, vec* scratch) noexcept nogil:
    """LAPACK's hetd2. The reflections stay below the diagonal."""
    cdef number* taus = <number*>(scratch + TAUS * n)
    cdef number* below
    cdef index k
    for k in range(n - 1):
        below = a + k * (row + column) + row
        if k < reflection_count(a, n):
            scratch[COUPLINGS * n + k] = make_reflection(below, row, n - k - 1, &taus[k]) * working_size()
            set_real(below, splat(1))
            reflect_both_sides(below + column, row, column, n - k - 1, below, taus[k], taus + n)
        else:
            scratch[COUPLINGS * n + k] = real_part(below[0]) * working_size()
    for k in range(n):
        scratch[DIAGONAL * n + k] = real_part(a[k * (row + column)]) * working_size()


cdef inline void begin(number* unused, Job* job, Group* group, Tridiagonal* t, index n) noexcept nogil:
    cdef Lanes a = lower_triangle(job, group, 0)
    cdef index i
    if is_generalized(job):
        group.info = reduce_to_standard(unused, a, lower_triangle(job, group, 1), eigh_options(job).problem_type)
    cdef vec scale = normalize(<number*>a.data, a.row, a.column, n)
    tridiagonalize(<number*>a.data, a.row, a.column, n, group.scratch)
    t.diagonal, t.couplings, t.vectors = group.scratch + DIAGONAL * n, group.scratch + COUPLINGS * n, NULL
    cdef vec taint = t.diagonal[0]
    for i in range(1, n):
        taint += t.diagonal[i] + t.couplings[i - 1]
    taint -= taint
    if wants_vectors(job):
        t.vectors = <vec*>(<number*>(group.scratch + TAUS * n) + 2 * n)
        for i in range(n * n):
            t.vectors[i] = taint
        for i in range(n):
            t.vectors[i * (n + 1)] = taint + splat(1)
    t.unscale = splat(1) / scale + taint


cdef void rank_within_bounds(
    EighOptions* options, Group* group, vec* values, vec* ranks, index n, index room
) noexcept nogil:
    """Gives rank 0 to the first value above `low`, and a negative rank to each value outside the bounds."""
    cdef vec zero = splat(0), one = splat(1), skipped = zero, found = zero
    cdef index i
    for i in range(n):
        skipped += if_less(splat(<real>options.low), values[i], zero, one)
    for i in range(n):
        ranks[i] = if_less(splat(<real>options.high), values[i], -one, ranks[i] - skipped)
        found += if_less(ranks[i], zero, zero, one)
    if options.subset == BY_VALUE_TO_FIT:
        found = if_less(zero, absolute(found - splat(<real>room)), splat(WRONG_COUNT), zero)
        group.info = if_less(zero, group.info, group.info, found)


cdef inline void write_vectors(number* v, Job* job, Group* group, Tridiagonal* t, index n, index count) noexcept nogil:
    """Picks the tridiagonal's vectors by rank, and takes them back to the problem as it was given."""
    cdef Lanes a = lower_triangle(job, group, 0), form = group.operands[job.signature.inputs + 1]
    cdef number* taus = <number*>(group.scratch + TAUS * n)
    cdef number* below
    cdef index step = form.row * (sizeof(number) // sizeof(vec)), first = eigh_options(job).first, i, j, k
    for j in range(count):
        pick_line(t.vectors, n, group.scratch + RANKS * n, n, first + j, <vec*>(v + j * form.column), step, n)
        if number is cvec:
            for i in range(n):
                v[i * form.row + j * form.column].im = v[i * form.row + j * form.column].re * splat(0)
    for k in range(reflection_count(v, n) - 1, -1, -1):
        below = <number*>a.data + k * (a.row + a.column) + a.row
        reflect_lines(below, a.row, n - k - 1, taus[k], v + (k + 1) * form.row, form.row, form.column, count)
    if is_generalized(job):
        a = lower_triangle(job, group, 1)
        restore_vectors(<number*>a.data, a, eigh_options(job).problem_type, form)
    for j in range(count):
        for i in range(n if number is cvec and not eigh_options(job).lower else 0):
            v[i * form.row + j * form.column] = conjugated(v[i * form.row + j * form.column], True)
        fix_sign(v + j * form.column, form.row, n)


cdef inline void finish(number* unused, Job* job, Group* group, Tridiagonal* t, index n) noexcept nogil:
    cdef EighOptions* options = eigh_options(job)
    cdef Lanes* values = &group.operands[job.signature.inputs]
    cdef vec* ranks = group.scratch + RANKS * n
    cdef index i
    group.info = if_less(splat(0), t.bottom, splat(NOT_CONVERGED), group.info)
    rank_values(t.diagonal, n, False, ranks)
    for i in range(n):
        t.diagonal[i] = eigenvalue(t, i)
    if options.subset >= BY_VALUE:
        rank_within_bounds(options, group, t.diagonal, ranks, n, values.rows)
    for i in range(values.rows):
        pick_line(t.diagonal, 1, ranks, n, options.first + i, <vec*>values.data + i * values.row, 1, 1)
    if t.vectors:
        write_vectors(<number*>group.operands[job.signature.inputs + 1].data, job, group, t, n, values.rows)


cdef void diagonalize_any(Tridiagonal* matrices, int count, index n) noexcept nogil:
    diagonalize(matrices, count, n, n)


cdef inline void solve(
    number* unused, Job* job, Group* groups, Tridiagonal* matrices, int count, index n
) noexcept nogil:
    cdef int g
    for g in range(count):
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), g, count if n <= 8 else 1 << 30)
        begin(unused, job, &groups[g], &matrices[g], n)
    if n in (2, 3):
        diagonalize(matrices, count, n, n)
    else:
        diagonalize_any(matrices, count, n)
    for g in range(count):
        finish(unused, job, &groups[g], &matrices[g], n)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    cdef Tridiagonal matrices[MOST_GROUPS]
    cdef index n = groups.operands[0].rows
    if job.reals_per_element == 2:
        solve(<cvec*>NULL, job, groups, matrices, count, n)
    elif n == 2:  # With the order as a constant, the loops unroll.
        solve(<vec*>NULL, job, groups, matrices, count, 2)
    elif n == 3:
        solve(<vec*>NULL, job, groups, matrices, count, 3)
    elif n == 4:
        solve(<vec*>NULL, job, groups, matrices, count, 4)
    else:
        solve(<vec*>NULL, job, groups, matrices, count, n)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""Singular values and vectors, and polar decompositions, of real square matrices of order 2 to 4.

Hestenes' one-sided Jacobi method rotates pairs of columns until all are orthogonal. Their lengths are then the
singular values. At these orders it takes fewer steps than a bidiagonal form does.
"""

from allocdom._cpu.options.svd cimport LEFT_POLAR, VALUES, VECTORS, svd_options

include "common.pxi"
include "results.pxi"

cdef enum:
    MOST_SWEEPS = 40
    LAG = 3  # A rotation is applied once this many more have been started, so that their square roots overlap.
    HEADROOM = MAX_EXPONENT // 4 - 4  # A rotation is made from fourth powers.
    # A column this many powers of two below the largest element is left alone. Rounding errors could keep it turning.
    DEPTH = 5 * MANTISSA_BITS - 80

# Both matrices are packed by columns.
cdef struct Work:
    vec w[16]  # a @ v, which becomes u
    vec v[16]
    vec s[4]
    vec unit

# The products of two columns with themselves and each other.
cdef struct Gram:
    vec first, coupling, second

# Together, the rounds pair every column with every other. Below order 4 only the first pair of each counts.
cdef int[3][4] ROUNDS = [[0, 1, 2, 3], [0, 2, 1, 3], [1, 2, 0, 3]]


cdef inline vec dot(vec* x, vec* y, int n) noexcept nogil:
    cdef vec total = rounded(x[0] * y[0])
    cdef int i
    for i in range(1, n):
        total += x[i] * y[i]
    return total


cdef inline void load_columns(Work* work, Lanes* a, int n) noexcept nogil:
    cdef int i, j
    work.unit = unit_scale(largest_element(<vec*>a.data, 1, n * n))
    for j in range(n):
        for i in range(n):
            work.w[j * n + i] = scale_up((<vec*>a.data)[i * a.row + j * a.column], Scale(work.unit, HEADROOM))
            work.v[j * n + i] = splat(i == j)


cdef inline Gram gram_of(vec* x, vec* y, int n, bint with_v) noexcept nogil:
    """Its coupling is zero where the columns need no rotation.

    For the values alone, that is also where a rotation would barely change the lengths.
    """
    cdef vec zero = splat(0), first = dot(x, x, n), second = dot(y, y, n), coupling = dot(x, y, n)
    cdef vec least = smaller(first, second), allowed = larger(first, second) * splat(4 * EPSILON * EPSILON)
    allowed += absolute(first - second) * splat(0 if with_v else EPSILON)
    coupling = if_less(allowed * least, coupling * coupling, coupling, zero)
    return Gram(first, if_less(power_of_two(splat(2 * (HEADROOM - DEPTH))), least, coupling, zero), second)


cdef inline bint rotate_pairs(Work* works, int count, int n, const int* pairs, bint with_v) noexcept nogil:
    """One round, in which no column is in two pairs. Returns whether any lane needed it."""
    cdef Gram grams[2 * MOST_GROUPS]
    cdef Rotation rotations[2 * MOST_GROUPS]
    cdef vec couplings = splat(0), unused
    cdef int tasks = count * (n // 2), task, ready, p, q
    cdef Work* work
    for task in range(tasks):
        work, p, q = &works[task % count], n * pairs[task // count * 2], n * pairs[task // count * 2 + 1]
        grams[task] = gram_of(work.w + p, work.w + q, n, with_v)
        couplings = larger(couplings, absolute(grams[task].coupling))
    if not any_less(splat(0), couplings):
        return False
    for task in range(tasks + LAG):
        if task < tasks:
            rotations[task] = jacobi_rotation(grams[task].first, grams[task].coupling, grams[task].second, &unused)
        ready = task - LAG
        if ready >= 0:
            work, p, q = &works[ready % count], n * pairs[ready // count * 2], n * pairs[ready // count * 2 + 1]
            rotate(rotations[ready], work.w + p, work.w + q, n)
            if with_v:
                rotate(rotations[ready], work.v + p, work.v + q, n)
    return True


cdef inline bint orthogonalize(Work* works, int count, int n, bint with_v) noexcept nogil:
    """Returns whether every lane converged."""
    cdef int rounds = 1 if n == 2 else 3, idle = 0, turn
    for turn in range(MOST_SWEEPS * rounds):
        idle = 0 if rotate_pairs(works, count, n, ROUNDS[turn % rounds], with_v) else idle + 1
        if idle == rounds:
            return True
    return False


cdef vec unconverged_lanes(Work* work, int n, bint with_v) noexcept nogil:
    cdef vec couplings = splat(0)
    cdef int p, q
    for q in range(n):
        for p in range(q):
            couplings = larger(couplings, absolute(gram_of(work.w + p * n, work.w + q * n, n, with_v).coupling))
    return if_less(splat(0), couplings, splat(1), splat(0))


cdef inline vec short_length() noexcept nogil:
    """A column that was left alone is shorter than this."""
    return power_of_two(splat(HEADROOM - DEPTH + 1))


cdef void measure_short_columns(Work* work, int n) noexcept nogil:
    """Their squares may have underflowed."""
    cdef vec column[4]
    cdef vec unit
    cdef int i, j
    for j in range(n):
        unit = unit_scale(largest_element(work.w + j * n, 1, n))
        for i in range(n):
            column[i] = work.w[j * n + i] * unit
        work.s[j] = if_less(work.s[j], short_length(), vec_sqrt(dot(column, column, n)) / unit, work.s[j])


cdef inline void order_pair(Work* work, int n, int p, int q, bint with_v) noexcept nogil:
    cdef vec first = work.s[p], second = work.s[q], x, y
    cdef int i
    work.s[p], work.s[q] = larger(first, second), smaller(second, first)
    for i in range(n if with_v else 0):
        x, y = work.w[p * n + i], work.w[q * n + i]
        work.w[p * n + i], work.w[q * n + i] = if_less(first, second, y, x), if_less(first, second, x, y)
        x, y = work.v[p * n + i], work.v[q * n + i]
        work.v[p * n + i], work.v[q * n + i] = if_less(first, second, y, x), if_less(first, second, x, y)


cdef inline void sort_columns(Work* work, int n, bint with_v) noexcept nogil:
    order_pair(work, n, 0, 1, with_v)
    if n == 4:
        order_pair(work, n, 2, 3, with_v)
        order_pair(work, n, 1, 3, with_v)
    if n >= 3:
        order_pair(work, n, 0, 2, with_v)
        order_pair(work, n, 1, 2, with_v)


cdef void replace_short_columns(Work* work, vec* u, int n) noexcept nogil:
    """They may be zero, or not orthogonal to the rest. The Q of a QR factorization of w has columns that are."""
    cdef Lanes form = Lanes(NULL, n, n, 1, n)
    cdef vec taus[4]
    cdef vec diagonal[4]
    cdef vec* corner
    cdef vec element
    cdef int i, j
    for j in range(n):
        corner = work.w + j * (n + 1)
        diagonal[j] = make_reflection(corner, 1, n - j, &taus[j])
        reflect_columns(corner, 1, &taus[j], True, corner + n, 1, n, n - j, n - j - 1)
    multiply_reflections(&work.w[0], form, &work.w[0], form, &taus[0], n)
    for j in range(n):
        for i in range(n):
            element = with_sign_of(work.w[j * n + i], diagonal[j])
            u[j * n + i] = if_less(work.s[j], short_length(), element, u[j * n + i])


cdef inline void store_matrix(vec* source, Lanes target, int n) noexcept nogil:
    cdef int i, j
    for j in range(n):
        for i in range(n):
            (<vec*>target.data)[i * target.row + j * target.column] = source[j * n + i]


cdef inline void finish(Work* work, Group* group, int n, int task) noexcept nogil:
    cdef Scale scale = Scale(work.unit, HEADROOM)
    cdef vec u[16]
    cdef vec total = splat(0), shortest = splat(<real>INFINITY), inverse
    cdef int i, j
    for j in range(n):
        work.s[j] = vec_sqrt(dot(work.w + j * n, work.w + j * n, n))
        total, shortest = total + work.s[j], smaller(shortest, work.s[j])
    group.info = larger(group.info, failed_unless_finite(total))
    cdef bint has_short = any_less(shortest, short_length())
    if has_short:
        measure_short_columns(work, n)
    sort_columns(work, n, task != VALUES)
    for j in range(n if task <= VECTORS else 0):
        (<vec*>group.operands[1 + (task == VECTORS)].data)[j] = scale_back(work.s[j], scale)
    if task == VALUES:
        return
    for j in range(n):
        inverse = splat(1) / work.s[j]
        for i in range(n):
            u[j * n + i] = work.w[j * n + i] * inverse
    if has_short:
        replace_short_columns(work, u, n)
    if task == VECTORS:
        fix_signs(<vec*>NULL, Lanes(&u[0], n, n, 1, n), Lanes(&work.v[0], n, n, 1, n))
        store_matrix(u, group.operands[1], n)
        store_matrix(work.v, transposed(group.operands[3]), n)
    else:
        store_polar(group, task == LEFT_POLAR, &u[0], &work.s[0], &work.v[0], n, n, scale)


cdef inline void decompose(Group* groups, int count, int n, int task) noexcept nogil:
    cdef Work works[MOST_GROUPS]
    cdef bint converged = True
    cdef int g
    for g in range(count):
        load_columns(&works[g], &groups[g].operands[0], n)
    if count == MOST_GROUPS:
        converged = orthogonalize(works, MOST_GROUPS, n, task != VALUES)
    else:
        for g in range(count):
            converged &= orthogonalize(&works[g], 1, n, task != VALUES)
    for g in range(count):
        if not converged:
            groups[g].info = unconverged_lanes(&works[g], n, task != VALUES)
        finish(&works[g], &groups[g], n, task)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if shorter_side(groups) == 2:
        decompose(groups, count, 2, svd_options(job).task)
    elif shorter_side(groups) == 3:
        decompose(groups, count, 3, svd_options(job).task)
    else:
        decompose(groups, count, 4, svd_options(job).task)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""Singular values and vectors, and polar decompositions, of real square matrices of order 2 to 4.

Hestenes' one-sided Jacobi method rotates pairs of columns until all are orthogonal. Their lengths are then the
singular values. At these orders it takes fewer steps than a bidiagonal form does.

The rotations are "fast" ones: their cosines are left out and kept as a weight for each column, which saves a square
root and half of the multiplications.
"""

from allocdom._cpu.options.svd cimport LEFT_POLAR, VALUES, VECTORS, svd_options

include "common.pxi"
include "results.pxi"

cdef enum:
    MOST_SWEEPS = 40
    HEADROOM = MAX_EXPONENT // 4 - 4  # A rotation is made from fourth powers.
    # A column this many powers of two below the largest element is left alone. Rounding errors could keep it turning.
    DEPTH = 5 * MANTISSA_BITS - 80

# Both matrices are packed by columns.
cdef struct Work:
    vec w[16]  # a @ v, which becomes u
    vec v[16]
    vec weights[4]  # a true column is the stored one times the root of its weight
    vec s[4]
    vec unit

# What a rotation of two columns is made from.
cdef struct Pair:
    vec gap       # between their squared lengths
    vec coupling  # the product of the stored columns, or zero if they need no rotation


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
        work.weights[j] = splat(1)
        for i in range(n):
            work.w[j * n + i] = scale_up((<vec*>a.data)[i * a.row + j * a.column], Scale(work.unit, HEADROOM))
            work.v[j * n + i] = splat(i == j)


cdef inline Pair examine_pair(Work* work, int n, int p, int q, bint with_v) noexcept nogil:
    """For the values alone, columns need no rotation if it would barely change their lengths."""
    cdef vec* x = work.w + p * n
    cdef vec* y = work.w + q * n
    cdef vec first = rounded(work.weights[p] * dot(x, x, n)), second = rounded(work.weights[q] * dot(y, y, n))
    cdef vec coupling = dot(x, y, n), least = smaller(first, second), gap = first - second
    cdef vec allowed = least * splat(4 * EPSILON * EPSILON) + absolute(gap) * splat(
        4 * EPSILON * EPSILON if with_v else EPSILON
    )
    cdef vec squared = (work.weights[p] * coupling) * (work.weights[q] * coupling)
    coupling = unless_less(least, power_of_two(splat(2 * (HEADROOM - DEPTH))), coupling)
    return Pair(gap, if_less(allowed * least, squared, coupling, splat(0)))


cdef inline void find_rotation(Work* work, Pair pair, int p, int q, vec* tangents) noexcept nogil:
    """Gives the multiples of each column that go to the other, and updates their weights."""
    cdef vec from_p = work.weights[p] * pair.coupling, from_q = work.weights[q] * pair.coupling
    cdef vec squared = rounded(from_p * from_q), half_gap = splat(0.5) * absolute(pair.gap)
    cdef vec radius = vec_sqrt(half_gap * half_gap + (squared + smallest_square()))
    cdef vec inverse = splat(1) / (radius * (radius + half_gap))
    cdef vec slope = from_bits(bits_of(radius) | (bits_of(pair.gap) & bits_of(splat(-0.0)))) * inverse
    cdef vec cosine_squared = splat(1) - splat(0.5) * squared * inverse
    tangents[0], tangents[1] = from_p * slope, from_q * slope
    work.weights[p] *= cosine_squared
    work.weights[q] *= cosine_squared


cdef inline void mix_columns(vec* x, vec* y, int n, vec* tangents) noexcept nogil:
    cdef int i
    for i in range(n):
        x[i], y[i] = x[i] + tangents[1] * y[i], y[i] - tangents[0] * x[i]


cdef inline bint rotate_pairs(Work* works, int count, int n, int p, int q, bint with_v) noexcept nogil:
    """Columns p and q, which are below 3, and at order 4 the other two as well. Returns whether any lane needed it."""
    cdef Pair pairs[2][MOST_GROUPS]
    cdef vec tangents[2][MOST_GROUPS][2]
    cdef vec couplings = splat(0)
    cdef int[2] firsts = [p, 3 - p - q]
    cdef int[2] seconds = [q, 3]
    cdef int k, g
    for k in range(n // 2):
        for g in range(count):
            pairs[k][g] = examine_pair(&works[g], n, firsts[k], seconds[k], with_v)
            couplings = larger(couplings, absolute(pairs[k][g].coupling))
    if not any_less(splat(0), couplings):
        return False
    for k in range(n // 2):
        for g in range(count):
            find_rotation(&works[g], pairs[k][g], firsts[k], seconds[k], tangents[k][g])
    for k in range(n // 2):
        for g in range(count):
            mix_columns(works[g].w + firsts[k] * n, works[g].w + seconds[k] * n, n, tangents[k][g])
        for g in range(count if with_v else 0):
            mix_columns(works[g].v + firsts[k] * n, works[g].v + seconds[k] * n, n, tangents[k][g])
    return True


cdef inline bint orthogonalize(Work* works, int count, int n, bint with_v) noexcept nogil:
    """Returns whether every lane converged: that is, once each pair in turn has been found idle."""
    cdef int idle = 0, _sweep
    for _sweep in range(MOST_SWEEPS):
        idle = 0 if rotate_pairs(works, count, n, 0, 1, with_v) else idle + 1
        if n > 2 and idle < 3:
            idle = 0 if rotate_pairs(works, count, n, 0, 2, with_v) else idle + 1
        if n > 2 and idle < 3:
            idle = 0 if rotate_pairs(works, count, n, 1, 2, with_v) else idle + 1
        if idle == (3 if n > 2 else 1):
            return True
    return False


cdef vec unconverged_lanes(Work* work, int n, bint with_v) noexcept nogil:
    cdef vec couplings = splat(0)
    cdef int p, q
    for q in range(n):
        for p in range(q):
            couplings = larger(couplings, absolute(examine_pair(work, n, p, q, with_v).coupling))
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
    for i in range(n * n):
        work.w[i] += splat(0)  # The sign of a zero steers a reflection, and shows how long the other lanes took.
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
    cdef vec total = splat(0), shortest = splat(<real>INFINITY), factor
    cdef int i, j
    for j in range(n):
        factor = vec_sqrt(work.weights[j])
        for i in range(n):
            work.w[j * n + i] *= factor
        for i in range(n if task != VALUES else 0):
            work.v[j * n + i] *= factor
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
        factor = splat(1) / work.s[j]
        for i in range(n):
            u[j * n + i] = work.w[j * n + i] * factor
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

# The eigenvalues and vectors of real symmetric tridiagonal matrices across a batch, by implicit QR steps.
#
# Each lane has its own shift and its own zeros off the diagonal. A step runs down the whole matrix and starts afresh
# after each zero, so a part that has converged meets only identity rotations. One rotation has to wait for the one
# before it, which is why several groups take turns.

cdef enum:
    STEPS_PER_VALUE = 30  # LAPACK's limit

cdef struct Tridiagonal:
    vec* diagonal
    vec* couplings  # number i joins rows i and i + 1
    vec* vectors    # one after another; NULL if they are not wanted
    vec last_pair   # the first coupling, set aside once it is the only one left
    vec bottom      # the number of the last coupling that is not zero, or 0

# What one rotation of a step hands to the next.
cdef struct Chase:
    Rotation rotation
    vec shift
    vec pivot   # the next rotation moves the bulge into this
    vec excess  # what has yet to come off the next element of the diagonal


cdef inline vec working_size() noexcept nogil:
    """Elements start near this size. Then no square overflows, and the bulge's square does not underflow."""
    return power_of_two(splat(MAX_EXPONENT // 2 - 13))


cdef inline void deflate_and_shift(Tridiagonal* t, Chase* chase, index end) noexcept nogil:
    """Zeroes negligible couplings, and begins a step with Wilkinson's shift from each lane's last one that is left."""
    cdef vec* d = t.diagonal
    cdef vec zero = splat(0), bottom = zero, upper = zero, lower = zero, coupling = splat(1), limit, size
    cdef index i
    for i in range(end):
        limit = (absolute(d[i]) + absolute(d[i + 1])) * splat(EPSILON / 2) + splat(16)
        size = absolute(t.couplings[i])
        t.couplings[i] = if_less(limit, size, t.couplings[i], zero)
        if i:
            upper, lower = if_less(limit, size, d[i], upper), if_less(limit, size, d[i + 1], lower)
            coupling, bottom = if_less(limit, size, size, coupling), if_less(limit, size, splat(<real>i), bottom)
    t.bottom = bottom
    t.last_pair += if_less(zero, bottom, zero, t.couplings[0])
    t.couplings[0] = if_less(zero, bottom, t.couplings[0], zero)
    cdef vec half_gap = splat(0.5) * (upper - lower), square = coupling * coupling
    size = absolute(half_gap) + vec_sqrt(square + half_gap * half_gap)
    chase.shift = lower - with_sign_of(square, half_gap) / size
    chase.rotation, chase.pivot, chase.excess = Rotation(splat(1), splat(1)), d[0] - chase.shift, zero


cdef inline void chase_bulge(Tridiagonal* t, Chase* chase, index i, index n) noexcept nogil:
    """The rotation of rows i and i + 1."""
    cdef vec zero = splat(0), coupling = t.couplings[i], size = absolute(coupling), length
    cdef vec turned = chase.rotation.c * coupling, upper = t.diagonal[i] - chase.excess, lower = t.diagonal[i + 1]
    cdef Rotation rotation = givens_rotation(chase.pivot, chase.rotation.s * coupling, &length)
    cdef vec mixed = (lower - upper) * rotation.s + rotation.c * (turned + turned)
    if i:
        t.couplings[i - 1] = if_less(zero, absolute(t.couplings[i - 1]), length, zero)
    chase.excess = rotation.s * mixed
    t.diagonal[i] = upper + chase.excess
    chase.pivot = if_less(zero, size, rotation.c * mixed - turned, lower - chase.shift)
    chase.rotation = Rotation(rotation.c, if_less(zero, size, rotation.s, splat(1)))
    if t.vectors:
        rotate(rotation, t.vectors + i * n, t.vectors + (i + 1) * n, n)


cdef inline void finish_last_pair(Tridiagonal* t, index n) noexcept nogil:
    cdef vec change
    cdef Rotation rotation = jacobi_rotation(t.diagonal[0], t.last_pair, t.diagonal[1], &change)
    t.diagonal[0] += change
    t.diagonal[1] -= change
    if t.vectors:
        rotate(rotation, t.vectors, t.vectors + n, n)


cdef inline void diagonalize(Tridiagonal* matrices, int count, index n) noexcept nogil:
    """Leaves the eigenvalues on the diagonal, unsorted. `bottom` stays above 0 in a lane that has not converged."""
    cdef Chase chases[MOST_GROUPS]
    cdef Tridiagonal* t
    cdef vec bottom
    cdef index end = n - 1, step, i
    cdef int g
    for g in range(count):
        matrices[g].last_pair, matrices[g].bottom = matrices[g].couplings[0] if n == 2 else splat(0), splat(0)
    for step in range(STEPS_PER_VALUE * n if n > 2 else 0):
        bottom = splat(0)
        for g in range(count):
            deflate_and_shift(&matrices[g], &chases[g], end)
            bottom = larger(bottom, matrices[g].bottom)
        if not any_less(splat(0), bottom):
            break
        while n > 3 and not any_less(splat(<real>(end - 2)), bottom):
            end -= 1
        for i in range(end):
            for g in range(count):
                chase_bulge(&matrices[g], &chases[g], i, n)
        for g in range(count):
            t = &matrices[g]
            t.diagonal[end] -= chases[g].excess
            t.couplings[end - 1] = if_less(splat(0), absolute(t.couplings[end - 1]), chases[g].pivot, splat(0))
    for g in range(count if n > 1 else 0):
        finish_last_pair(&matrices[g], n)

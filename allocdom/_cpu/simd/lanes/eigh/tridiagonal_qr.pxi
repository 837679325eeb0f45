# The eigenvalues and vectors of real symmetric tridiagonal matrices across a batch, by implicit QR steps.
#
# Each lane has its own shift and its own zeros off the diagonal. A step runs down the whole matrix and starts afresh
# after each zero, so a part that has converged meets only identity rotations. One rotation has to wait for the one
# before it, which is why several groups take turns.

cdef enum:
    STEPS_PER_VALUE = 30    # LAPACK's limit
    SMALLEST_COUPLING = 16  # Beside `working_size` this is under EPSILON squared, so it is dropped in any company.

# What one rotation of a step hands to the next.
cdef struct Chase:
    vec shift
    vec pivot, bulge   # the next rotation moves the second into the first
    vec turned         # what the last rotation left of the next coupling
    vec excess         # what has yet to come off the next element of the diagonal
    vec root, inverse  # of pivot^2 + bulge^2. They are begun a turn ahead, as they take long.


cdef struct Tridiagonal:
    vec* diagonal
    vec* couplings  # number i joins rows i and i + 1
    vec* vectors    # one after another; NULL if they are not wanted
    vec last_pair   # the first coupling, set aside once it is the only one left
    vec bottom      # the number of the last coupling that is not zero, or 0
    vec unscale     # undoes the matrix's own scaling; NaN if it is not finite
    Chase chase


cdef inline vec smallest_to_square() noexcept nogil:
    return power_of_two(splat(2 - MAX_EXPONENT // 2))


cdef inline vec working_size() noexcept nogil:
    """Elements start near this size. Then no square overflows, and the bulge's square does not underflow."""
    return power_of_two(splat(MAX_EXPONENT // 2 - 13))


cdef inline vec eigenvalue(Tridiagonal* t, index i) noexcept nogil:
    """Of the matrix as it was given. A zero comes out positive."""
    return t.diagonal[i] * (splat(1) / working_size()) * t.unscale + splat(0)


cdef inline void deflate_and_shift(Tridiagonal* t, index end) noexcept nogil:
    """Zeroes negligible couplings, and takes Wilkinson's shift from each lane's last one that is left."""
    cdef vec* d = t.diagonal
    cdef vec zero = splat(0), bottom = zero, upper = zero, lower = zero, coupling = splat(1), limit, size
    cdef index i
    for i in range(end):
        limit = (absolute(d[i]) + absolute(d[i + 1])) * splat(EPSILON / 2) + splat(SMALLEST_COUPLING)
        size = absolute(t.couplings[i])
        t.couplings[i] = if_less(limit, size, t.couplings[i], zero)
        if i:
            upper, lower = if_less(limit, size, d[i], upper), if_less(limit, size, d[i + 1], lower)
            coupling, bottom = if_less(limit, size, size, coupling), if_less(limit, size, splat(<real>i), bottom)
    t.bottom = bottom
    t.last_pair += if_less(zero, bottom, zero, t.couplings[0])
    t.couplings[0] = if_less(zero, bottom, t.couplings[0], zero)
    cdef vec half_gap = splat(0.5) * (upper - lower)
    cdef vec radius = vec_sqrt(rounded(coupling * coupling) + half_gap * half_gap)
    t.chase.shift = lower + (half_gap - with_sign_of(radius, half_gap))


cdef inline void prepare_rotation(Chase* chase, vec pivot, vec bulge, vec turned) noexcept nogil:
    cdef vec square = rounded(bulge * bulge) + pivot * pivot
    chase.pivot, chase.bulge, chase.turned = pivot, bulge, turned
    chase.root, chase.inverse = vec_sqrt(square), splat(1) / square


cdef inline void chase_bulge(Tridiagonal* t, index i, index length, bint is_last) noexcept nogil:
    """The rotation of rows i and i + 1, as in EISPACK's imtql2, or the identity where there is no bulge.

    Its cosine and sine are first found divided by the root. The diagonal and the next pivot need no more than that,
    so they do not wait for the root.
    """
    cdef Chase* chase = &t.chase
    cdef vec zero = splat(0), one = splat(1), size = absolute(chase.bulge), least = smallest_to_square()
    cdef vec c_by_root = chase.pivot * chase.inverse, s_by_root = unless_less(size, least, chase.bulge * chase.inverse)
    cdef vec c = if_less(size, least, one, c_by_root * chase.root), s = s_by_root * chase.root
    cdef vec upper = t.diagonal[i] - chase.excess, lower = t.diagonal[i + 1], coupling = t.couplings[i], following
    cdef vec mixed = (lower - upper) * chase.bulge + rounded(chase.pivot * (chase.turned + chase.turned))
    cdef vec if_idle = chase.turned if is_last else if_equal(coupling, zero, lower - chase.shift, chase.turned)
    cdef vec pivot = if_less(size, least, if_idle, c_by_root * mixed - chase.turned)
    if i:
        t.couplings[i - 1] = if_equal(t.couplings[i - 1], zero, zero, if_less(size, least, chase.pivot, chase.root))
    chase.excess = rounded(s_by_root * mixed)
    t.diagonal[i] = upper + chase.excess
    if is_last:
        t.diagonal[i + 1], t.couplings[i] = lower - chase.excess, pivot
    else:
        following = t.couplings[i + 1]
        prepare_rotation(chase, pivot, if_equal(coupling, zero, one, s) * following, c * following)
    if t.vectors:
        rotate(Rotation(c, s), t.vectors + i * length, t.vectors + (i + 1) * length, length)


cdef inline void finish_last_pair(Tridiagonal* t, index length) noexcept nogil:
    cdef vec change
    cdef Rotation rotation = jacobi_rotation(t.diagonal[0], t.last_pair, t.diagonal[1], &change)
    t.diagonal[0] += change
    t.diagonal[1] -= change
    if t.vectors:
        rotate(rotation, t.vectors, t.vectors + length, length)


cdef inline void diagonalize(Tridiagonal* matrices, int count, index n, index length) noexcept nogil:
    """Leaves the eigenvalues on the diagonal, unsorted. `bottom` stays above 0 in a lane that has not converged.

    An eigenvector takes `length` vectors.
    """
    cdef Tridiagonal* t
    cdef vec bottom
    cdef index end = n - 1, step, i
    cdef int g
    for g in range(count):
        matrices[g].last_pair, matrices[g].bottom = matrices[g].couplings[0] if n == 2 else splat(0), splat(0)
    for step in range(STEPS_PER_VALUE * n if n > 2 else 0):
        bottom = splat(0)
        for g in range(count):
            deflate_and_shift(&matrices[g], end)
            bottom = larger(bottom, matrices[g].bottom)
        if not any_less(splat(0), bottom):
            break
        while n > 3 and not any_less(splat(<real>(end - 2)), bottom):
            end -= 1
        for g in range(count):
            t = &matrices[g]
            t.chase.excess = splat(0)
            prepare_rotation(&t.chase, t.diagonal[0] - t.chase.shift, t.couplings[0], t.couplings[0])
        for i in range(end):
            for g in range(count):
                chase_bulge(&matrices[g], i, length, i == end - 1)
    for g in range(count if n > 1 else 0):
        finish_last_pair(&matrices[g], length)

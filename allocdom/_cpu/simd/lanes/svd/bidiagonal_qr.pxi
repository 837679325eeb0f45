# The singular values and vectors of real upper bidiagonal matrices, by Golub and Kahan's implicit QR iteration.
#
# All lanes sweep together, but each has its own shift and its own blocks. Where an element above the diagonal is
# zero, the rotations are exactly the identity. So a lane's result does not depend on the others.

cdef enum:
    LEFT, RIGHT

cdef enum:
    SWEEPS_FOR_EACH_VALUE = 30
    HEADROOM = MAX_EXPONENT // 2 - 11  # No sum of squares can overflow.
    # Elements this many powers of two below the largest are dropped, so that no rotation is lost to underflow.
    DEPTH = 2 * MAX_EXPONENT // 7

cdef struct Step:
    vec d, e  # on the diagonal, and to the right of that

cdef struct Bidiagonal:
    Step* steps
    vec* vectors[2]  # left and right: n x n, by columns, or NULL
    vec* info

# A sweep of one group.
cdef struct Sweep:
    Step* steps
    vec** vectors
    vec top, coupling, bottom  # magnitudes in the last 2 x 2 block that has not converged
    vec least               # on the diagonal of the whole block that ends there
    vec slope, base, shift  # a block starts with the rotation for (w * d - shift, w * e), where w = slope * d + base
    vec f, g                # the next rotation turns these into (r, 0)
    vec d, e                # of the current step, partly rotated
    Rotation rotations[2]   # the latest, from the left and the right
    vec previous_e          # as it was before the sweep


cdef inline vec negligible() noexcept nogil:
    return power_of_two(splat(HEADROOM - DEPTH))


cdef inline vec rotated_first(Rotation r, vec x, vec y) noexcept nogil:
    return r.c * x + rounded(r.s * y)


cdef inline vec rotated_second(Rotation r, vec x, vec y) noexcept nogil:
    return rounded(r.c * y) - r.s * x


cdef inline vec wilkinson_shift(vec top, vec e, vec bottom) noexcept nogil:
    """The singular value of a 2 x 2 block, with no negative element, that is nearer to `bottom`."""
    cdef vec plus = top + bottom, minus = top - bottom, square = rounded(e * e)
    cdef vec largest = (vec_sqrt(plus * plus + square) + vec_sqrt(minus * minus + square)) * splat(0.5)
    return if_less(plus * minus + square, splat(0), largest, top * bottom / larger(largest, negligible()))


cdef inline void drop_converged(Sweep* sweeps, int count, index* first, index* last) noexcept nogil:
    """Sets negligible elements to zero, and narrows the range of steps to those that some lane still needs."""
    cdef vec least_so_far[MOST_GROUPS]
    cdef vec zero = splat(0), here, below, e, limit, excess
    cdef index start = first[0], stop = last[0], i
    cdef Sweep* sweep
    cdef int g
    first[0], last[0] = stop, 0
    for g in range(count):
        sweeps[g].top = sweeps[g].coupling = sweeps[g].bottom = sweeps[g].least = zero
        least_so_far[g] = absolute(sweeps[g].steps[start].d)
    for i in range(start, stop):
        excess = zero
        for g in range(count):
            sweep = &sweeps[g]
            here, below, e = absolute(sweep.steps[i].d), absolute(sweep.steps[i + 1].d), absolute(sweep.steps[i].e)
            limit = (here + below) * splat(EPSILON) + negligible()
            sweep.steps[i].e = if_less(limit, e, sweep.steps[i].e, zero)
            least_so_far[g] = if_less(limit, e, smaller(least_so_far[g], below), below)
            sweep.top, sweep.coupling = if_less(limit, e, here, sweep.top), if_less(limit, e, e, sweep.coupling)
            sweep.bottom = if_less(limit, e, below, sweep.bottom)
            sweep.least = if_less(limit, e, least_so_far[g], sweep.least)
            excess = larger(excess, e - limit)
        if any_less(zero, excess):
            first[0], last[0] = min(first[0], i), i + 1


cdef inline void choose_shift(Sweep* sweep) noexcept nogil:
    """A shift cannot get past a tiny element of the diagonal. With no shift, such elements move to the block's end."""
    cdef vec zero = splat(0), shift = wilkinson_shift(sweep.top, sweep.coupling, sweep.bottom)
    cdef vec tiny = shift * splat(EPSILON) + negligible()
    sweep.slope = if_less(tiny, sweep.least, power_of_two(splat(-HEADROOM)), zero)
    sweep.base, sweep.shift = if_less(tiny, sweep.least, zero, splat(1)), rounded(shift * shift * sweep.slope)


cdef inline void rotate_from_right(Sweep* sweep, index i) noexcept nogil:
    """It starts a block, or else clears the bulge in the row above."""
    cdef Step* step = &sweep.steps[i]
    cdef Step* above = step - (i > 0)
    cdef vec zero = splat(0), d = sweep.d, e = sweep.e, w = sweep.slope * d + sweep.base, length
    cdef Rotation r = givens_rotation(
        if_less(zero, sweep.previous_e, sweep.f, w * d - sweep.shift), if_less(zero, sweep.previous_e, sweep.g, w * e),
        &length,
    )
    above.e = if_less(zero, sweep.previous_e, length, above.e)
    sweep.rotations[<int>RIGHT], sweep.previous_e = r, absolute(step.e)
    sweep.f, sweep.e = rotated_first(r, d, e), rotated_second(r, d, e)
    sweep.g, sweep.d = r.s * step[1].d, r.c * step[1].d


cdef inline void rotate_from_left(Sweep* sweep, index i) noexcept nogil:
    cdef Step* step = &sweep.steps[i]
    cdef Rotation r = givens_rotation(sweep.f, sweep.g, &step.d)
    cdef vec d = sweep.d, e = sweep.e
    sweep.rotations[<int>LEFT] = r
    sweep.f, sweep.d = rotated_first(r, e, d), rotated_second(r, e, d)
    sweep.g, sweep.e = r.s * step[1].e, r.c * step[1].e


cdef inline void rotate_vectors(Sweep* sweep, index n, int side, index i) noexcept nogil:
    cdef vec* columns = sweep.vectors[side] + i * n
    cdef index done = n & 1
    if done:
        rotate(sweep.rotations[side], columns, columns + n, 1)
    while done < n:
        rotate(sweep.rotations[side], columns + done, columns + n + done, 2)
        done += 2


cdef inline void chase_bulges(Sweep* sweeps, int count, index n, index first, index last) noexcept nogil:
    """Each rotation waits for a square root. Meanwhile the vectors get the one before it, and other groups go on."""
    cdef index i
    cdef int g
    for g in range(count):
        sweeps[g].d, sweeps[g].e = sweeps[g].steps[first].d, sweeps[g].steps[first].e
        sweeps[g].previous_e = sweeps[g].f = sweeps[g].g = splat(0)
        sweeps[g].rotations[<int>LEFT] = Rotation(splat(1), splat(0))
    for i in range(first, last):
        for g in range(count):
            rotate_from_right(&sweeps[g], i)
            if sweeps[g].vectors[0] and i > first:
                rotate_vectors(&sweeps[g], n, LEFT, i - 1)
        for g in range(count):
            rotate_from_left(&sweeps[g], i)
            if sweeps[g].vectors[0]:
                rotate_vectors(&sweeps[g], n, RIGHT, i)
    for g in range(count):
        sweeps[g].steps[last - 1].e, sweeps[g].steps[last].d = sweeps[g].f, sweeps[g].d
        if sweeps[g].vectors[0]:
            rotate_vectors(&sweeps[g], n, LEFT, last - 1)


cdef inline void iterate(Bidiagonal** matrices, int count, index n) noexcept nogil:
    cdef Sweep sweeps[MOST_GROUPS]
    cdef index first = 0, last = n - 1, sweeps_left = SWEEPS_FOR_EACH_VALUE * n, i
    cdef int g
    for g in range(count):
        sweeps[g].steps, sweeps[g].vectors = matrices[g].steps, matrices[g].vectors
    while True:
        drop_converged(sweeps, count, &first, &last)
        if last == 0 or sweeps_left == 0:
            break
        sweeps_left -= 1
        for g in range(count):
            choose_shift(&sweeps[g])
        chase_bulges(sweeps, count, n, first, last)
    for i in range(first, last):
        for g in range(count):
            matrices[g].info[0] = if_less(splat(0), absolute(matrices[g].steps[i].e), splat(1), matrices[g].info[0])


cdef void diagonalize(Bidiagonal** matrices, int count, index n) noexcept nogil:
    """Leaves the singular values in `d`, in no order."""
    cdef vec* right
    cdef vec sign
    cdef index i, j
    cdef int g
    for g in range(count):
        for i in range(2 if matrices[g].vectors[0] else 0):
            set_identity(<vec*>NULL, Lanes(matrices[g].vectors[i], n, n, 1, n))
    if count == MOST_GROUPS:
        iterate(matrices, MOST_GROUPS, n)
    else:
        for g in range(count):
            iterate(matrices + g, 1, n)
    for g in range(count):
        right = matrices[g].vectors[<int>RIGHT]
        for j in range(n):
            sign = if_less(matrices[g].steps[j].d, splat(0), splat(-1), splat(1))
            matrices[g].steps[j].d = absolute(matrices[g].steps[j].d)
            for i in range(n if right else 0):
                right[j * n + i] *= sign

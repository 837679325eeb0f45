# The singular values and vectors of real upper bidiagonal matrices, by Golub and Kahan's implicit QR iteration.
#
# All lanes sweep together, but each has its own shift and its own blocks. Where an element above the diagonal is
# zero, the rotations are exactly the identity. So a lane's result does not depend on the others.

cdef extern from "multiply_add.h" nogil:
    vec multiply_add(vec a, vec b, vec c)

cdef enum:
    LEFT, RIGHT

cdef enum:
    # The largest element is scaled to this power of two. Sums of squares cannot overflow, and have as much room
    # as possible before they underflow.
    HEADROOM = MAX_EXPONENT // 2 - 11

cdef enum:
    SWEEPS_FOR_EACH_VALUE = 30
    # Elements this many powers of two below the largest are dropped, so that no rotation is lost to underflow.
    DEPTH = 2 * MAX_EXPONENT // 7

cdef struct Step:
    vec d, e                # on the diagonal, and to the right of that
    Rotation rotations[2]   # from the left and the right, of this row or column and the next, in the last sweep

cdef struct Bidiagonal:
    Step* steps
    vec* vectors[2]  # left and right: n x n, by columns, or NULL
    vec* info

# A sweep of one group.
cdef struct Sweep:
    Step* steps
    index first, last       # the steps outside these have converged in every lane
    vec slope, base, shift  # a block starts with the rotation for (w * d - shift, w * e), where w = slope * d + base
    vec f, g                # the next rotation turns these into (r, 0)
    vec d, e                # of the current step, partly rotated
    vec previous_e          # as it was before the sweep


cdef inline void set_identity(number* unused, Lanes c) noexcept nogil:
    cdef index i
    for i in range(span_of(c)):
        set_real(<number*>c.data + i, splat(0))
    for i in range(min(c.rows, c.columns)):
        set_real(<number*>c.data + i * (c.row + c.column), splat(1))


cdef inline vec negligible() noexcept nogil:
    return power_of_two(splat(HEADROOM - DEPTH))


cdef inline vec rotated_first(Rotation r, vec x, vec y) noexcept nogil:
    return multiply_add(r.c, x, r.s * y)


cdef inline vec rotated_second(Rotation r, vec x, vec y) noexcept nogil:
    return multiply_add(-r.s, x, r.c * y)


cdef inline vec smaller_singular_value(vec top, vec e, vec bottom) noexcept nogil:
    """Of a 2 x 2 block with no negative element. Zero if they all are."""
    cdef vec plus = top + bottom, minus = top - bottom
    cdef vec twice_larger = vec_sqrt(multiply_add(plus, plus, e * e)) + vec_sqrt(multiply_add(minus, minus, e * e))
    return (top + top) * bottom / larger(twice_larger, negligible())


cdef inline void prepare_sweep(Sweep* sweep) noexcept nogil:
    """Drops the elements that have converged, and takes each lane's shift from its last block that has not."""
    cdef Step* steps = sweep.steps
    cdef index first = sweep.last, last = 0, i
    cdef vec zero = splat(0), top = zero, coupling = zero, bottom = zero, least = zero
    cdef vec here = absolute(steps[sweep.first].d), least_so_far = here, below, e, limit
    for i in range(sweep.first, sweep.last):
        below, e = absolute(steps[i + 1].d), absolute(steps[i].e)
        limit = (here + below) * splat(EPSILON) + negligible()
        steps[i].e = if_less(limit, e, steps[i].e, zero)
        least_so_far = if_less(limit, e, smaller(least_so_far, below), below)
        top, coupling = if_less(limit, e, here, top), if_less(limit, e, e, coupling)
        bottom, least = if_less(limit, e, below, bottom), if_less(limit, e, least_so_far, least)
        if any_less(limit, e):
            first, last = min(first, i), i + 1
        here = below
    sweep.first, sweep.last = first, last
    # A shift cannot get past a tiny element of the diagonal. With no shift, such elements move to the block's end.
    cdef vec shift = smaller_singular_value(top, coupling, bottom), down = power_of_two(splat(-HEADROOM))
    limit = shift * splat(EPSILON) + negligible()
    sweep.slope, sweep.base = if_less(limit, least, down, zero), if_less(limit, least, zero, splat(1))
    sweep.shift = shift * shift * sweep.slope


cdef inline void rotate_from_right(Sweep* sweep, index i, bint is_first) noexcept nogil:
    cdef Step* step = &sweep.steps[i]
    cdef vec zero = splat(0), d = sweep.d, e = sweep.e, w = sweep.slope * d + sweep.base
    cdef vec f = multiply_add(w, d, -sweep.shift), g = w * e, length
    if not is_first:
        f, g = if_less(zero, sweep.previous_e, sweep.f, f), if_less(zero, sweep.previous_e, sweep.g, g)
    cdef Rotation r = givens_rotation(f, g, &length)
    if not is_first:
        sweep.steps[i - 1].e = if_less(zero, sweep.previous_e, length, zero)
    step.rotations[<int>RIGHT], sweep.previous_e = r, absolute(step.e)
    sweep.f, sweep.e = rotated_first(r, d, e), rotated_second(r, d, e)
    sweep.g, sweep.d = r.s * step[1].d, r.c * step[1].d


cdef inline void rotate_from_left(Sweep* sweep, index i) noexcept nogil:
    cdef Step* step = &sweep.steps[i]
    cdef Rotation r = givens_rotation(sweep.f, sweep.g, &step.d)
    cdef vec d = sweep.d, e = sweep.e
    step.rotations[<int>LEFT] = r
    sweep.f, sweep.d = rotated_first(r, e, d), rotated_second(r, e, d)
    sweep.g, sweep.e = r.s * step[1].e, r.c * step[1].e


cdef inline void chase_bulges(Sweep* sweeps, int count, index first, index last) noexcept nogil:
    """Each rotation waits for the one before it, so groups take turns."""
    cdef index i
    cdef int g
    for g in range(count):
        sweeps[g].d, sweeps[g].e = sweeps[g].steps[first].d, sweeps[g].steps[first].e
        rotate_from_right(&sweeps[g], first, True)
    for g in range(count):
        rotate_from_left(&sweeps[g], first)
    for i in range(first + 1, last):
        for g in range(count):
            rotate_from_right(&sweeps[g], i, False)
        for g in range(count):
            rotate_from_left(&sweeps[g], i)
    for g in range(count):
        sweeps[g].steps[last - 1].e, sweeps[g].steps[last].d = sweeps[g].f, sweeps[g].d


cdef inline void rotate_some_rows(vec* rows, index n, Sweep* sweep, int side, int count) noexcept nogil:
    cdef vec carried[4]
    cdef vec following
    cdef Rotation r
    cdef index i
    cdef int k
    rows += sweep.first * n
    for k in range(count):
        carried[k] = rows[k]
    for i in range(sweep.first, sweep.last):
        r = sweep.steps[i].rotations[side]
        for k in range(count):
            following = rows[n + k]
            rows[k], carried[k] = rotated_first(r, carried[k], following), rotated_second(r, carried[k], following)
        rows += n
    for k in range(count):
        rows[k] = carried[k]


cdef inline void rotate_vectors(vec* vectors, index n, Sweep* sweep, int side) noexcept nogil:
    cdef index done = 0
    while done + 4 <= n:
        rotate_some_rows(vectors + done, n, sweep, side, 4)
        done += 4
    if n - done == 3:
        rotate_some_rows(vectors + done, n, sweep, side, 3)
    elif n - done == 2:
        rotate_some_rows(vectors + done, n, sweep, side, 2)
    elif n - done == 1:
        rotate_some_rows(vectors + done, n, sweep, side, 1)


cdef inline void iterate(Bidiagonal** matrices, int count, index n) noexcept nogil:
    cdef Sweep sweeps[MOST_GROUPS]
    cdef index first, last, _sweep, i
    cdef int g, side
    for g in range(count):
        sweeps[g].steps, sweeps[g].first, sweeps[g].last = matrices[g].steps, 0, n - 1
    for _sweep in range(SWEEPS_FOR_EACH_VALUE * n):
        first, last = n, 0
        for g in range(count):
            prepare_sweep(&sweeps[g])
            if sweeps[g].last:
                first, last = min(first, sweeps[g].first), max(last, sweeps[g].last)
        if last == 0:
            return
        chase_bulges(sweeps, count, first, last)
        for g in range(count):
            for side in range(2 if matrices[g].vectors[0] and sweeps[g].last else 0):
                rotate_vectors(matrices[g].vectors[side], n, &sweeps[g], side)
    for g in range(count):
        prepare_sweep(&sweeps[g])
        for i in range(n):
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

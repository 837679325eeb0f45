# The matrix exponential by scaling and squaring, with Taylor's series, which needs only products.
#
# It serves for a matrix in each lane and for one matrix with its rows in vectors. The module that includes it has a
# `Shape` with `n`, `reals` and `stride` (vectors in a row), and defines `PROBLEMS` (in a vector), `multiply`,
# `get_real`, `put_real` and `row_total`.

from libc.math cimport cos, exp, sin

cdef enum:
    POWERS = 3 + REAL_BITS // 64  # that are computed. Paterson and Stockmeyer's scheme makes the degree its square.

# Up to this norm, degree 9 in single precision and degree 16 in double have a backward error below the unit roundoff.
cdef double LARGEST_NORM = 0.77

cdef real[17] inverse_factorials
cdef double factorial = 1
for degree in range(1, 17):
    factorial *= degree
    inverse_factorials[degree] = <real>(1 / factorial)


cdef inline vec norm_exponent(Shape shape, vec* a, real factor, vec* taint) noexcept nogil:
    """A whole number above log2(factor * norm). `taint` becomes NaN if an element is not finite, or else zero."""
    cdef vec largest = splat(0), total, headroom = splat(<real>(1.0 / (1 << 20)))
    cdef index i, j
    taint[0] = splat(0)
    for i in range(shape.n):
        total = splat(0)
        for j in range(shape.stride):
            total += absolute(a[i * shape.stride + j]) * headroom
        total = row_total(total)
        largest, taint[0] = larger(largest, total), taint[0] + total * splat(0)
    return splat(21) - exponent_of(unit_scale(largest * splat(factor)))


cdef inline vec halvings_for(Shape shape, vec* power, int degree) noexcept nogil:
    """How often a matrix must be halved, to judge by this power of it. It is negative if there is norm to spare."""
    cdef vec taint, exponent = norm_exponent(shape, power, <real>(LARGEST_NORM ** -<double>degree), &taint)
    exponent = exponent * splat(<real>(1.0 / degree)) + splat(0.4) + splat(ROUNDER) - splat(ROUNDER)  # rounded up
    return if_less(taint, splat(1), exponent, splat(0))


cdef inline int blocks_needed(vec halvings) noexcept nogil:
    """A small matrix needs fewer terms. Lanes take them all, so that none depends on its neighbours."""
    cdef real spare = -lane_of(halvings, 0) if PROBLEMS == 1 else 0
    return POWERS - (spare >= 2) - (spare >= (4 if REAL_BITS == 64 else 7))


cdef inline vec sum_series(Shape shape, vec* a, vec* room) noexcept nogil:
    """a becomes exp(a / 2^s) - I. Returns s."""
    cdef index size = shape.n * shape.stride, i
    cdef vec* powers[POWERS + 1]
    cdef vec scales[POWERS]
    cdef vec terms[POWERS]
    cdef vec taint, total
    cdef int k, block
    powers[0] = a
    for k in range(POWERS):
        powers[k + 1] = room + k * size
    # A first scaling only keeps the powers in range. Their norms then say more than the matrix's own.
    cdef vec early = larger(norm_exponent(shape, a, 1, &taint) - splat(MAX_EXPONENT // POWERS - 2), splat(0))
    early = if_less(taint, splat(1), early, splat(0))
    for i in range(size if any_less(splat(0), early) else 0):
        a[i] *= power_of_two(-early)
    for k in range(1, POWERS):
        multiply(shape, powers[k], powers[k - 1], a, False)
    cdef vec late = larger(
        halvings_for(shape, powers[POWERS - 2], POWERS - 1), halvings_for(shape, powers[POWERS - 1], POWERS)
    )
    cdef int blocks = blocks_needed(late)
    late = larger(late, splat(0))
    for k in range(POWERS):
        scales[k] = power_of_two(late * splat(-1 - k)) + taint
    # Each power gives way to one block of the series, which is a polynomial in the highest power.
    for i in range(size):
        for k in range(POWERS):
            terms[k] = powers[k][i] * scales[k]
        powers[<int>POWERS][i] = terms[POWERS - 1]
        for block in range(POWERS):
            total = terms[POWERS - 1] * splat(inverse_factorials[(block + 1) * POWERS])
            for k in range(POWERS - 2, -1, -1):
                total += terms[k] * splat(inverse_factorials[block * POWERS + k + 1])
            powers[block][i] = total
    for block in range(blocks - 1, 0, -1):
        multiply(shape, powers[block - 1], powers[block], powers[<int>POWERS], True)
    return early + late


cdef inline void settle_diagonal(Shape shape, vec* y, vec* ones, vec limit) noexcept nogil:
    """Adds its one to each element of the diagonal that is below the limit, or is NaN."""
    cdef vec element, one, kept
    cdef index i
    cdef int part
    for i in range(shape.n):
        element, one = get_real(y + i * shape.stride, i * shape.reals), get_real(ones, i * shape.reals)
        kept = if_less(limit, element, one, splat(0))
        put_real(y + i * shape.stride, i * shape.reals, element + (one - kept))
        for part in range(shape.reals):
            put_real(ones, i * shape.reals + part, kept)


cdef inline vec* square_repeatedly(Shape shape, vec* y, vec* spare, vec* ones, vec times) noexcept nogil:
    """Returns (I + y)^(2^times), which is in `y` or in `spare`.

    Adding I would round away most of a small y, and each squaring would double that error. So the matrix is held as
    y + J, where J is diagonal and at first I, and y becomes y^2 + J y + y J. A one of J moves into y only when
    their sum has fallen so far that holding them apart would lose digits instead.
    """
    cdef vec done = splat(0), one
    cdef index i, j
    for j in range(shape.stride):
        ones[j] = splat(1)
    while any_less(done, times):
        settle_diagonal(shape, y, ones, splat(-0.5))
        for i in range(shape.n):
            one = get_real(ones, i * shape.reals)
            for j in range(shape.stride):
                spare[i * shape.stride + j] = y[i * shape.stride + j] * (one + ones[j])
        multiply(shape, spare, y, y, True)
        done += splat(1)
        for i in range(shape.n * shape.stride if any_less(times, done) else 0):
            spare[i] = if_less(times, done, y[i], spare[i])
        y, spare = spare, y
    settle_diagonal(shape, y, ones, splat(<real>INFINITY))
    return y


cdef inline vec smaller_triangle(Shape shape, vec* a) noexcept nogil:
    """Zero for a triangular matrix, and above it or NaN for any other."""
    cdef vec below = splat(0), above = splat(0)
    cdef index i, j
    cdef int part
    for i in range(1, shape.n):
        for j in range(i):
            for part in range(shape.reals):
                below += absolute(get_real(a + i * shape.stride, j * shape.reals + part))
                above += absolute(get_real(a + j * shape.stride, i * shape.reals + part))
        if not any_less(smaller(below, above), smallest_positive()):
            break
    return smaller(below, above) + (below + above) * splat(0)


cdef inline vec smallest_positive() noexcept nogil:
    return from_bits(splat_whole(1))


cdef void set_exact_diagonal(Shape* shape, vec* result, vec* diagonal, vec triangle) noexcept nogil:
    """The diagonal of a triangular matrix's exponential is known to the last digit."""
    cdef vec parts[2]
    cdef double size, angle
    cdef index i
    cdef int lane, part
    for i in range(shape.n):
        for part in range(shape.reals):
            parts[part] = get_real(result + i * shape.stride, i * shape.reals + part)
        for lane in range(PROBLEMS):
            if lane_of(triangle, lane) == 0:
                size = exp(lane_of(get_real(diagonal, i * shape.reals), lane))
                angle = lane_of(get_real(diagonal, 2 * i + 1), lane) if shape.reals == 2 else 0
                (<real*>&parts[0])[lane] = <real>(size * cos(angle) if angle else size)
                (<real*>&parts[1])[lane] = <real>(size * sin(angle) if angle else 0)
        for part in range(shape.reals):
            put_real(result + i * shape.stride, i * shape.reals + part, parts[part])


cdef inline vec* exponentiate(Shape shape, vec* a, vec* room) noexcept nogil:
    """Returns the result, which is in `a` or in the room. `expm_vectors` gives the room's size."""
    cdef vec* diagonal = room + POWERS * shape.n * shape.stride
    cdef vec triangle = smaller_triangle(shape, a)
    cdef bint any_triangular = any_less(triangle, smallest_positive())
    cdef Shape copy = shape
    cdef index i
    for i in range(shape.n * shape.reals if any_triangular else 0):
        put_real(diagonal, i, get_real(a + i // shape.reals * shape.stride, i))
    cdef vec* result = square_repeatedly(shape, a, room, diagonal + shape.stride, sum_series(shape, a, room))
    if any_triangular:
        set_exact_diagonal(&copy, result, diagonal, triangle)
    return result

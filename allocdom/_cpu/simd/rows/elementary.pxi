# Elementary functions of vectors.

# For x >= 0, the normal tail is exp(-x^2 / 2) * P(x) / Q(x), where Q is monic and of one degree more. These are
# minimax fits for the relative error, highest power first, up to the x at which the exponential underflows.
cdef extern from *:
    enum: TERMS "(REAL_BITS == 32 ? 5 : 10)"

SINGLE_TAIL = (
    [0.39895462260683257, 4.142194754633896, 19.369065776663536, 47.72268708657267, 56.53206487918624],
    [10.384360152303495, 49.52272205657695, 130.33918217581484, 185.65750823526463, 113.06412963227703],
)
DOUBLE_TAIL = (
    [
        0.3989422803947976, 11.16775398618468, 151.94511905339183, 1303.4397446849339, 7721.1862178590545,
        32670.871338372213, 98825.1843386831, 207052.53567107196, 275590.38713605545, 181870.28998890307,
    ],
    [
        27.993407902894372, 381.8699318551161, 3295.232314273774, 19733.014017018948, 85104.9722756859,
        266320.58473872306, 594640.303974808, 903577.8565826637, 841403.767173882, 363740.57997780613,
    ],
)
cdef real[10] TAIL_P, TAIL_Q
for term, (above, below) in enumerate(zip(*(SINGLE_TAIL if REAL_BITS == 32 else DOUBLE_TAIL))):
    TAIL_P[term], TAIL_Q[term] = above, below


# exp takes a power of two in STEPS steps from a table, and the rest from Taylor's series.
cdef extern from *:
    enum: STEPS "(WIDTH >= 8 ? WIDTH : 1)"
    enum: STEP_SHIFT "(MANTISSA_BITS - __builtin_ctz(WIDTH >= 8 ? WIDTH : 1))"
    const real EXP_LIMIT "(REAL_BITS == 32 ? 87.3f : (real)708.3)"
    enum: DEGREE "(REAL_BITS == 32 ? (WIDTH == 16 ? 3 : WIDTH == 8 ? 4 : 7) : WIDTH == 8 ? 8 : 13)"

cdef real[WIDTH] fractions, roundings
for term in range(WIDTH):
    fractions[term] = <real>exp2l(<long double>term / STEPS)
    roundings[term] = <real>(exp2l(<long double>term / STEPS) / fractions[term] - 1)
cdef vec step_errors = load(roundings)
# Shifted, a count of steps is an exponent and a fraction. These add what makes that fraction its power of two.
cdef vec step_powers = from_bits(bits_of(load(fractions)) - shifted_left(truncated(lane_numbers()), STEP_SHIFT))


cdef inline vec exp_slope(vec x, double rate) noexcept nogil:
    """(exp(rate * x) - 1) / x, up to half a step. `rate` is a constant power of two."""
    cdef double coefficients[14]
    cdef int k
    coefficients[0] = 1
    for k in range(1, DEGREE + 1):
        coefficients[k] = coefficients[k - 1] * rate / k
    cdef vec series = splat(<real>coefficients[DEGREE])
    for k in range(DEGREE - 1, 0, -1):
        series = series * x + splat(<real>coefficients[k])
    return series


cdef inline vec exp_of_multiple(vec x, double rate, bint exact) noexcept nogil:
    """exp(rate * x), for NaN or for an argument no larger in size than EXP_LIMIT.

    An x that was rounded already gains nothing from an `exact` reduction.
    """
    cdef double unit = rate * STEPS
    cdef vec rounded = x * splat(<real>(1.4426950408889634 * unit)) + splat(ROUNDER)
    cdef vec steps = rounded - splat(ROUNDER), rest
    if exact:  # The first part of log(2) is short, so that its product is exact.
        rest = x - steps * splat(<real>(0.693359375 / unit)) + steps * splat(<real>(2.1219444005469058e-4 / unit))
    else:
        rest = x - steps * splat(<real>(0.6931471805599453 / unit))
    cdef vec entry = splat(1), error = splat(-0.0)  # The compiler can drop the addition of -0, but not of 0.
    if STEPS > 1:
        entry, error = picked(step_powers, bits_of(rounded)), picked(step_errors, bits_of(rounded))
    cdef vec power = from_bits(bits_of(entry) + shifted_left(bits_of(rounded), STEP_SHIFT))
    return power * (exp_slope(rest, rate) * rest + error) + power


cdef inline vec decay(vec x) noexcept nogil:
    """exp(x) for x <= 0. Results too small to be normal numbers are 0."""
    return unless_less(x, splat(-EXP_LIMIT), exp_of_multiple(x, 1, True))


cdef inline vec times_sigmoid(vec x, vec argument) noexcept nogil:
    cdef vec below = splat(1) + exp_of_multiple(smaller(argument, splat(EXP_LIMIT)), -1, True)
    return unless_less(argument, splat(-EXP_LIMIT), x / below)


cdef inline vec gelu_exact(vec x) noexcept nogil:
    cdef vec size = magnitude_up_to(x, splat(40)), above = splat(TAIL_P[0]), below = size + splat(TAIL_Q[0])
    cdef int k
    for k in range(1, <int>TERMS):
        above, below = above * size + splat(TAIL_P[k]), below * size + splat(TAIL_Q[k])
    cdef vec square = size * size
    cdef vec gauss = unless_less(splat(2 * EXP_LIMIT), square, exp_of_multiple(square, -0.5, REAL_BITS == 64))
    return larger(x, splat(0)) - gauss * (above * size / below)


cdef inline vec gelu_tanh(vec x) noexcept nogil:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    return times_sigmoid(x, x * (splat(<real>1.5957691216057308) + x * x * splat(<real>0.07135481627260025)))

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


# With AVX-512, exp takes a power of two in STEPS steps from a table, and the rest from Taylor's series. Elsewhere a
# look-up costs more than it saves, so the series is longer. Its coefficients are then a minimax fit.
cdef extern from *:
    enum: STEPS "(VECTOR_BYTES == 64 ? WIDTH : 1)"
    enum: STEP_SHIFT "(MANTISSA_BITS - __builtin_ctz(VECTOR_BYTES == 64 ? WIDTH : 1))"
    const real EXP_LIMIT "(REAL_BITS == 32 ? 87.3f : (real)708.3)"
    enum: DEGREE "(VECTOR_BYTES == 64 ? (REAL_BITS == 32 ? 3 : 8) : REAL_BITS == 32 ? 6 : 11)"

cdef real[WIDTH] fractions, roundings
for term in range(WIDTH):
    fractions[term] = <real>exp2l(<long double>term / STEPS)
    roundings[term] = <real>(exp2l(<long double>term / STEPS) / fractions[term] - 1)
cdef vec step_errors = load(roundings)
# Shifted, a count of steps is an exponent and a fraction. These add what makes that fraction its power of two.
cdef vec step_powers = from_bits(bits_of(load(fractions)) - shifted_left(truncated(lane_numbers()), STEP_SHIFT))


cdef inline vec exp_slope(vec x, double rate) noexcept nogil:
    """(exp(rate * x) - 1) / x, up to half a step. `rate` is a constant power of two."""
    cdef double[12] for_single = [
        1, 1, 0.49999993426587763, 0.1666652034629482, 0.04166839190746276, 0.00836875000861889,
        0.0013814485913422182, 0, 0, 0, 0, 0,
    ]
    cdef double[12] for_double = [
        1, 1, 0.5000000000000011, 0.16666666666666416, 0.04166666666652955, 0.008333333333491044,
        0.0013888888943800605, 0.00019841269514715154, 2.480149291415679e-05, 2.755757860633763e-06,
        2.763031675004898e-07, 2.5002649525281473e-08,
    ]
    cdef double coefficients[12]
    cdef double power = 1, factorial = 1, fitted
    cdef int k
    for k in range(1, DEGREE + 1):
        power, factorial = power * rate, factorial * k
        fitted = for_single[k] if REAL_BITS == 32 else for_double[k]
        coefficients[k] = power * (1 / factorial if STEPS > 1 else fitted)
    cdef vec series = splat(<real>coefficients[DEGREE]), other = splat(<real>coefficients[DEGREE - 1])
    if DEGREE == 11:  # So long a chain would wait for itself. The even and the odd powers make two.
        for k in range(DEGREE - 2, 1, -2):
            series = series * (x * x) + splat(<real>coefficients[k])
            other = other * (x * x) + splat(<real>coefficients[k - 1])
        return (series * x + other) * x + splat(<real>coefficients[1])
    for k in range(DEGREE - 1, 0, -1):
        series = series * x + splat(<real>coefficients[k])
    return series


cdef inline vec exp_of_multiple(vec x, double rate, bint exact) noexcept nogil:
    """exp(rate * x), for NaN or for an argument no larger in size than EXP_LIMIT.

    An x that was rounded already gains nothing from an `exact` reduction. Without one, NaN may be lost.
    """
    cdef double unit = rate * STEPS
    cdef vec rounder = splat(ROUNDER + MAX_EXPONENT if STEPS == 1 and exact else ROUNDER)  # with the exponent's bias
    cdef vec rounded = x * splat(<real>(1.4426950408889634 * unit)) + rounder
    cdef vec steps = rounded - rounder, rest
    if exact:  # The first part of log(2) is short, so that its product is exact.
        rest = x - steps * splat(<real>(0.693359375 / unit)) + steps * splat(<real>(2.1219444005469058e-4 / unit))
    else:
        rest = x - steps * splat(<real>(0.6931471805599453 / unit))
    cdef ivec shifted = shifted_left(bits_of(rounded), STEP_SHIFT)
    if STEPS == 1 and exact:
        return (exp_slope(rest, rate) * rest + splat(1)) * from_bits(shifted)
    if STEPS == 1:  # Adding to the exponent spares the multipliers.
        return from_bits(bits_of(exp_slope(rest, rate) * rest + splat(1)) + shifted)
    cdef vec entry = picked(step_powers, bits_of(rounded)), error = picked(step_errors, bits_of(rounded))
    cdef vec power = from_bits(bits_of(entry) + shifted)
    return power * (exp_slope(rest, rate) * rest + error) + power


cdef inline vec exp_of_negative(vec x) noexcept nogil:
    """exp(x) for x <= 0. Results too small to be normal numbers are 0."""
    return unless_less(x, splat(-EXP_LIMIT), exp_of_multiple(x, 1, True))


cdef inline vec times_sigmoid(vec x, vec argument) noexcept nogil:
    """For an argument below -EXP_LIMIT, `with_sigmoid_tail` has to follow."""
    return x / (splat(1) + exp_of_multiple(smaller(argument, splat(EXP_LIMIT)), -1, True))


cdef vec with_sigmoid_tail(vec x, vec argument, vec result) noexcept nogil:
    """There the sigmoid is exp(argument), which underflows before its product with x does."""
    cdef vec root = exp_of_multiple(argument, 0.5, True)
    return if_less(argument, splat(-EXP_LIMIT), unless_less(argument, splat(-2 * EXP_LIMIT), x * root * root), result)


cdef inline vec gelu_exact(vec x) noexcept nogil:
    cdef vec size = magnitude_up_to(x, splat(40)), above = splat(TAIL_P[0]), below = size + splat(TAIL_Q[0])
    cdef int k
    for k in range(1, <int>TERMS):
        above, below = above * size + splat(TAIL_P[k]), below * size + splat(TAIL_Q[k])
    cdef vec square = size * size
    cdef vec gauss = unless_less(splat(2 * EXP_LIMIT), square, exp_of_multiple(square, -0.5, REAL_BITS == 64))
    return larger(x, splat(0)) - gauss * (above * size / below)


cdef inline vec gelu_tanh_argument(vec x) noexcept nogil:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u. This is 2u."""
    return x * (splat(<real>1.5957691216057308) + x * x * splat(<real>0.07135481627260025))

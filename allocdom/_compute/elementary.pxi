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


cdef inline vec exp_near_zero(vec x, double rate) noexcept nogil:
    """exp(rate * x), up to log(2) / 2 in size: a minimax fit in single precision, and Taylor's series in double.

    `rate` is a constant power of two, which goes into the coefficients.
    """
    cdef double coefficient = rate ** 13 / 6227020800.0
    cdef vec series = splat(<real>coefficient)
    cdef int k
    if REAL_BITS == 32:
        series = splat(0.00138436534 * rate ** 6) * x + splat(0.0083741553 * rate ** 5)
        series = (series * x + splat(0.041668002 * rate ** 4)) * x + splat(0.166664313 * rate ** 3)
        return ((series * x + splat(0.499999942 * rate ** 2)) * x + splat(rate)) * x + splat(1)
    for k in range(13, 0, -1):
        coefficient *= k / rate
        series = series * x + splat(<real>(coefficient if k > 2 else rate if k == 2 else 1))
    return series


cdef inline vec exp_of_multiple(vec x, double rate, bint exact) noexcept nogil:
    """exp(rate * x) for rate * x <= 0, or NaN. Results too small to be normal numbers are 0.

    An x that was rounded already gains nothing from an `exact` reduction.
    """
    cdef vec power = nearest_whole(x * splat(<real>(1.4426950408889634 * rate))), rest
    if exact:  # The first part of log(2) is short, so that its product is exact.
        rest = x - power * splat(<real>(0.693359375 / rate)) + power * splat(<real>(2.1219444005469058e-4 / rate))
    else:
        rest = x - power * splat(<real>(0.6931471805599453 / rate))
    cdef vec limit = splat(<real>((-87.3 if REAL_BITS == 32 else -708.3) / rate))
    return scale_unless_less(x if rate > 0 else limit, limit if rate > 0 else x, exp_near_zero(rest, rate), power)


cdef inline vec decay(vec x) noexcept nogil:
    return exp_of_multiple(x, 1, True)


cdef inline vec times_sigmoid(vec x, vec argument) noexcept nogil:
    cdef vec small = decay(-absolute(argument))
    return if_less(argument, splat(0), x * small, x) / (splat(1) + small)


cdef inline vec gelu_exact(vec x) noexcept nogil:
    cdef vec size = magnitude_up_to(x, splat(40)), above = splat(TAIL_P[0]), below = size + splat(TAIL_Q[0])
    cdef int k
    for k in range(1, <int>TERMS):
        above, below = above * size + splat(TAIL_P[k]), below * size + splat(TAIL_Q[k])
    return larger(x, splat(0)) - exp_of_multiple(size * size, -0.5, REAL_BITS == 64) * (above * size / below)


cdef inline vec gelu_tanh(vec x) noexcept nogil:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    return times_sigmoid(x, x * (splat(<real>1.5957691216057308) + x * x * splat(<real>0.07135481627260025)))

# Elementary functions of vectors.

# For x >= 0, the normal tail is exp(-x^2 / 2) * P(s) / (x + 4), with s = (x - 4) / (x + 4). These are Chebyshev
# fits of P (mpmath.chebyfit), highest power first, up to the x at which the exponential underflows.
cdef double[9] SINGLE_TAIL = [
    0.0004497615, 0.00163653605, -0.00366897213, -0.00759589632, 0.0604326042, -0.186509805, 0.387135055,
    -0.607897199, 0.755285158,
]
cdef double[23] DOUBLE_TAIL = [
    -9.653425420228504e-10, 7.26954547902669e-11, 1.392402399350171e-08, 1.457859334703646e-08,
    -7.63808205349045e-08, -1.5426320536771075e-07, 2.6368248576407624e-07, 1.0198048518135172e-06,
    -6.25132104047868e-07, -5.918892731763236e-06, 7.150055959216099e-07, 3.5144181157760973e-05,
    -1.9078665316613576e-06, -0.0002310948183193762, 0.00013334425401904912, 0.0016308184418903596,
    -0.0034796923622425332, -0.007540188965593059, 0.06039657489069947, -0.18652185795969417, 0.38713740074221886,
    -0.6078966419718917, 0.7552851304157515,
]
cdef real[23] TAIL
for term in range(9 if REAL_BITS == 32 else 23):
    TAIL[term] = <real>(SINGLE_TAIL[term] if REAL_BITS == 32 else DOUBLE_TAIL[term])


cdef inline vec exp_near_zero(vec x) noexcept nogil:
    """For |x| <= log(2) / 2: a minimax fit in single precision, and Taylor's series in double."""
    cdef double coefficient = 1 / 6227020800.0
    cdef vec series = splat(<real>coefficient)
    cdef int k
    if REAL_BITS == 32:
        series = (splat(0.00138436534) * x + splat(0.0083741553)) * x + splat(0.041668002)
        return (((series * x + splat(0.166664313)) * x + splat(0.499999942)) * x + splat(1)) * x + splat(1)
    for k in range(13, 0, -1):
        coefficient *= k
        series = series * x + splat(<real>coefficient if k > 2 else 1)
    return series


cdef inline vec decay(vec x) noexcept nogil:
    """exp(x) for x <= 0, or NaN. Results too small to be normal numbers are 0."""
    cdef vec power = nearest_whole(x * splat(<real>1.4426950408889634))
    # The first part of log(2) is short, so that its product is exact.
    cdef vec rest = x - power * splat(<real>0.693359375) + power * splat(<real>2.1219444005469058e-4)
    return scale_unless_less(x, splat(<real>(-87.3 if REAL_BITS == 32 else -708.3)), exp_near_zero(rest), power)


cdef inline vec times_sigmoid(vec x, vec argument) noexcept nogil:
    cdef vec small = decay(-absolute(argument))
    return if_less(argument, splat(0), x * small, x) / (splat(1) + small)


cdef inline vec gelu_exact(vec x) noexcept nogil:
    cdef vec size = smaller(absolute(x), splat(40))
    cdef vec inverse = splat(1) / (size + splat(4)), s = (size - splat(4)) * inverse, series = splat(TAIL[0])
    cdef int k
    for k in range(1, 9 if REAL_BITS == 32 else 23):
        series = series * s + splat(TAIL[k])
    return larger(x, splat(0)) - decay(size * size * splat(-0.5)) * (series * (size * inverse))


cdef inline vec gelu_tanh(vec x) noexcept nogil:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    return times_sigmoid(x, x * (splat(<real>1.5957691216057308) + x * x * splat(<real>0.07135481627260025)))

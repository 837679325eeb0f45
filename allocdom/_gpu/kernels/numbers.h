// Arithmetic on `number`, the type that a kernel computes in: `real`, or a pair of them if IS_COMPLEX.

typedef REAL real;

#define LESSER(x, y) ((x) < (y) ? (x) : (y))
#define GREATER(x, y) ((x) > (y) ? (x) : (y))

#if IS_COMPLEX
typedef struct { real re, im; } number;
DEVICE number make_number(real re, real im) {
    number z = {re, im};
    return z;
}
DEVICE real real_part(number z) { return z.re; }
DEVICE real imaginary_part(number z) { return z.im; }
DEVICE number times(number x, number y) { return make_number(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re); }
#else
typedef real number;
DEVICE number make_number(real re, real im) { return re; }
DEVICE real real_part(number z) { return z; }
DEVICE real imaginary_part(number z) { return 0; }
DEVICE number times(number x, number y) { return x * y; }
#endif

#define RE real_part
#define IM imaginary_part
#define ZERO make_number(0, 0)
#define ONE make_number(1, 0)

DEVICE number plus(number x, number y) { return make_number(RE(x) + RE(y), IM(x) + IM(y)); }
DEVICE number minus(number x, number y) { return make_number(RE(x) - RE(y), IM(x) - IM(y)); }
DEVICE number scaled(number z, real factor) { return make_number(RE(z) * factor, IM(z) * factor); }
DEVICE number conjugate(number z) { return make_number(RE(z), -IM(z)); }
DEVICE int equals(number x, number y) { return RE(x) == RE(y) && IM(x) == IM(y); }

// A float that rounds to float16 as `x` itself would: its last bit is set if anything was dropped.
DEVICE float rounded_to_odd(real x) {
    Float32 word;
    word.value = (float)x;
    if (sizeof(real) == 8 && x == x && word.value != x) word.bits = (word.bits - ((word.value > x) == (x > 0))) | 1;
    return word.value;
}

#if IS_FLOAT

#define NOT_A_NUMBER ((real)float_of_bits(0x7fc00000))
#define INFINITE ((real)float_of_bits(0x7f800000))

DEVICE int is_finite(number z) { return fabs(RE(z)) < INFINITE && fabs(IM(z)) < INFINITE; }
DEVICE real magnitude(number z) { return IS_COMPLEX ? hypot(RE(z), IM(z)) : fabs(RE(z)); }
DEVICE real squared_magnitude(number z) { return RE(times(z, conjugate(z))); }
DEVICE real pivot_size(number z) { return IS_COMPLEX ? fabs(RE(z)) + fabs(IM(z)) : fabs(RE(z)); }
DEVICE real larger_part(number z) { return IS_COMPLEX ? fmax(fabs(RE(z)), fabs(IM(z))) : fabs(RE(z)); }
DEVICE number over(number z, real divisor) { return make_number(RE(z) / divisor, IM(z) / divisor); }
DEVICE number shifted(number z, int exponent) { return make_number(ldexp(RE(z), exponent), ldexp(IM(z), exponent)); }
DEVICE number nan_if(int failed, number z) { return failed ? make_number(NOT_A_NUMBER, NOT_A_NUMBER) : z; }

DEVICE int exponent_of(real x) {
    int exponent = 0;
    frexp(x, &exponent);
    return x < INFINITE ? exponent : 0;
}

// Smith's method, as in NumPy: it squares nothing. Near an end of the range, both numbers are first moved away from it.
DEVICE number quotient(number x, number y) {
    if (!IS_COMPLEX) return over(x, RE(y));
    if (equals(y, ZERO)) return over(x, 0);
    const real size = larger_part(y);
    const real unit = size < 1 / SQUARABLE ? SQUARABLE : fmax(size, larger_part(x)) > SQUARABLE ? (real)0.0625 : 1;
    x = scaled(x, unit), y = scaled(y, unit);
    const int is_wide = fabs(RE(y)) >= fabs(IM(y));
    const real larger = is_wide ? RE(y) : IM(y), smaller = is_wide ? IM(y) : RE(y), ratio = smaller / larger;
    const number turned = is_wide ? x : make_number(IM(x), RE(x));
    const real re = RE(turned) + IM(turned) * ratio, im = IM(turned) - RE(turned) * ratio;
    return scaled(make_number(re, is_wide ? im : -im), 1 / (larger + smaller * ratio));
}

#endif

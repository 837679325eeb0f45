/* Vector types whose width follows the compiler's flags, and whose precision follows REAL_BITS. */
#ifndef ALLOCDOM_VECTOR_H
#define ALLOCDOM_VECTOR_H

#include <math.h>
#include <stdint.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#if REAL_BITS == 32
typedef float real;
typedef uint32_t whole;
#define EPSILON 0x1p-23f
#define real_sqrt sqrtf
#define TYPED(name) X86(name##_ps)
#else
typedef double real;
typedef uint64_t whole;
#define EPSILON 0x1p-52
#define real_sqrt sqrt
#define TYPED(name) X86(name##_pd)
#endif

/* Several threads may set one flag. */
#define set_flag(flag) __atomic_store_n(flag, 1, __ATOMIC_RELAXED)

#define WIDTH (VECTOR_BYTES * 8 / REAL_BITS)
#define HELPER static inline __attribute__((always_inline))

typedef real vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef whole ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef uint16_t shorts __attribute__((vector_size(2 * WIDTH), aligned(2), may_alias));

#define LANES_2(F, x, at) F(at, x), F(at + 1, x)
#define LANES_4(F, x, at) LANES_2(F, x, at), LANES_2(F, x, at + 2)
#define LANES_8(F, x, at) LANES_4(F, x, at), LANES_4(F, x, at + 4)
#if WIDTH == 2
#define LANES(F, x) LANES_2(F, x, 0)
#elif WIDTH == 4
#define LANES(F, x) LANES_4(F, x, 0)
#elif WIDTH == 8
#define LANES(F, x) LANES_8(F, x, 0)
#else
#define LANES(F, x) LANES_8(F, x, 0), LANES_8(F, x, 8)
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, F, x) __builtin_shufflevector(a, b, LANES(F, x))
#else
#define SHUFFLE(a, b, F, x) __builtin_shuffle(a, b, (ivec){LANES(F, x)})
#endif

#define SAME(lane, x) (x)
#define NUMBER(lane, x) (lane)
#define PARTNER(lane, span) (((lane) ^ (span)) % WIDTH)
#define EVEN_BLOCK(lane, span) ((lane) & (span) ? WIDTH + (lane) - (span) : (lane))
#define ODD_BLOCK(lane, span) (((lane) & (span) ? WIDTH + (lane) : (lane) + (span)) % (2 * WIDTH))
#define BY_SPAN(a, b, F, span)                                    \
    (span == 1 ? SHUFFLE(a, b, F, 1) : span == 2 ? SHUFFLE(a, b, F, 2) \
   : span == 4 ? SHUFFLE(a, b, F, 4) : SHUFFLE(a, b, F, 8))

HELPER vec splat(real x) { return (vec){LANES(SAME, x)}; }
HELPER ivec splat_whole(whole x) { return (ivec){LANES(SAME, x)}; }
HELPER vec lane_numbers(void) { return (vec){LANES(NUMBER, 0)}; }
HELPER real lane_of(vec v, int lane) { return v[lane]; }
HELPER vec load(const real *p) { return *(const unaligned_vec *)p; }
HELPER void store(real *p, vec v) { *(unaligned_vec *)p = v; }
HELPER ivec bits_of(vec v) { return (ivec)v; }
HELPER vec from_bits(ivec bits) { return (vec)bits; }
HELPER ivec shifted_left(ivec bits, int count) { return bits << count; }
HELPER ivec shifted_right(ivec bits, int count) { return bits >> count; }
HELPER vec absolute(vec v) { return (vec)((ivec)v & ((whole)-1 >> 1)); }
HELPER ivec load_shorts(const uint16_t *p) { return __builtin_convertvector(*(const shorts *)p, ivec); }
HELPER void store_shorts(uint16_t *p, ivec bits) { *(shorts *)p = __builtin_convertvector(bits, shorts); }

/* float16 in hardware. Without it, these must not be called. */
#if REAL_BITS == 32 && defined(__AVX512F__)
#define CONVERTS_HALVES 1
HELPER vec load_halves(const uint16_t *p) { return _mm512_cvtph_ps((__m256i) * (const shorts *)p); }
HELPER void store_halves(uint16_t *p, vec v) { *(shorts *)p = (shorts)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
#elif REAL_BITS == 32 && defined(__F16C__)
#define CONVERTS_HALVES 1
HELPER vec load_halves(const uint16_t *p) { return _mm256_cvtph_ps((__m128i) * (const shorts *)p); }
HELPER void store_halves(uint16_t *p, vec v) { *(shorts *)p = (shorts)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
#else
#define CONVERTS_HALVES 0
HELPER vec load_halves(const uint16_t *p) { __builtin_trap(); }
HELPER void store_halves(uint16_t *p, vec v) { __builtin_trap(); }
#endif

/* Lane i becomes v[picks[i] % WIDTH]. */
HELPER vec picked(vec v, ivec picks) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_permutexvar_ps((__m512i)picks, v);
#elif defined(__AVX512F__)
    return _mm512_permutexvar_pd((__m512i)picks, v);
#elif defined(__AVX2__) && REAL_BITS == 32
    return _mm256_permutevar8x32_ps(v, (__m256i)picks);
#else
    vec result;
    for (int i = 0; i < WIDTH; i++) result[i] = v[picks[i] & (WIDTH - 1)];
    return result;
#endif
}
HELPER ivec truncated(vec v) { return __builtin_convertvector(v, ivec); }

/* Blocks of `span` lanes: neighbours swapped, and the even or odd ones of a and b in turn. */
HELPER vec swap_blocks(vec v, int span) { return BY_SPAN(v, v, PARTNER, span); }
HELPER vec even_blocks(vec a, vec b, int span) { return BY_SPAN(a, b, EVEN_BLOCK, span); }
HELPER vec odd_blocks(vec a, vec b, int span) { return BY_SPAN(a, b, ODD_BLOCK, span); }

/* a < b ? yes : no, in each lane. */
HELPER vec if_less(vec a, vec b, vec yes, vec no) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
#elif defined(__AVX512F__)
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
#elif defined(__AVX2__)
    return TYPED(blendv)(no, yes, (vec)(a < b));
#else
    return (vec)(((ivec)yes & (ivec)(a < b)) | ((ivec)no & ~(ivec)(a < b)));
#endif
}

/* If either is NaN, it gives a. */
HELPER vec larger(vec a, vec b) {
#if defined(X86)
    return TYPED(max)(b, a);
#else
    return if_less(a, b, b, a);
#endif
}

/* a == b ? yes : no, in each lane. */
HELPER vec if_equal(vec a, vec b, vec yes, vec no) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), no, yes);
#elif defined(__AVX512F__)
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ), no, yes);
#elif defined(__AVX2__)
    return TYPED(blendv)(no, yes, (vec)(a == b));
#else
    return (vec)(((ivec)yes & (ivec)(a == b)) | ((ivec)no & ~(ivec)(a == b)));
#endif
}

HELPER vec smaller(vec a, vec b) {
#if defined(X86)
    return TYPED(min)(b, a);
#else
    return if_less(b, a, b, a);
#endif
}

/* The magnitude of v, but no more than the limit. For NaN it may give either. */
HELPER vec magnitude_up_to(vec v, vec limit) {
#if defined(__AVX512F__)
    return TYPED(range)(v, limit, 10);
#else
    return smaller(absolute(v), limit);
#endif
}

/* Adding this rounds a number of moderate size to a whole one, which is then found in the low bits. */
#define MANTISSA_BITS (REAL_BITS == 32 ? 23 : 52)
#define MAX_EXPONENT (REAL_BITS == 32 ? 127 : 1023)
#define ROUNDER ((real)(3LL << (MANTISSA_BITS - 1)))

/* a < b ? 0 : v. In this form the compiler makes it part of the instruction that gives v. */
HELPER vec unless_less(vec a, vec b, vec v) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ), v);
#elif defined(__AVX512F__)
    return _mm512_maskz_mov_pd(_mm512_cmp_pd_mask(a, b, _CMP_NLT_UQ), v);
#else
    return (vec)((ivec)v & ~(ivec)(a < b));
#endif
}

HELPER int any_less(vec a, vec b) {
#if defined(__AVX512F__) && REAL_BITS == 32
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ) != 0;
#elif defined(__AVX512F__)
    return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ) != 0;
#elif defined(__AVX2__)
    return TYPED(movemask)((vec)(a < b)) != 0;
#else
    int any = 0;
    for (int lane = 0; lane < WIDTH; lane++) any |= a[lane] < b[lane];
    return any;
#endif
}

HELPER vec vec_sqrt(vec v) {
#if defined(X86)
    return TYPED(sqrt)(v);
#else
    for (int lane = 0; lane < WIDTH; lane++) v[lane] = real_sqrt(v[lane]);
    return v;
#endif
}

/* The first `count` lanes (1 to WIDTH), with zeros after. Nothing past them is touched. */
HELPER vec load_first(const real *p, int count) {
    if (__builtin_constant_p(count) && count == WIDTH) return load(p);
#if defined(__AVX512F__)
    return TYPED(maskz_loadu)((1u << count) - 1, p);
#elif defined(__AVX2__)
    return TYPED(maskload)(p, (__m256i)(lane_numbers() < (real)count));
#else
#define IF_THERE(lane, p) ((lane) < count ? p[lane] : 0)
    return count == WIDTH ? load(p) : (vec){LANES(IF_THERE, p)};
#endif
}

HELPER void store_first(real *p, vec v, int count) {
#if defined(__AVX512F__)
    TYPED(mask_storeu)(p, (1u << count) - 1, v);
#else
    /* AVX2's masked store is microcoded on AMD. */
    if (count == WIDTH) { store(p, v); return; }
    for (int span = WIDTH / 2; span; span /= 2)
        if (count & span) {
            __builtin_memcpy(p, &v, span * sizeof(real));
            p += span;
            v = swap_blocks(v, span);
        }
#endif
}

#endif

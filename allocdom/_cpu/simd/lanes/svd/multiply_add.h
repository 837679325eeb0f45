/* a * b + c, fused wherever the processor can.
 *
 * Given a * b + c * d, a compiler may fuse either product, and choose differently in each copy of inlined code.
 * A matrix's result would then depend on which copy it happened to get. */
#include "vector.h"
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

HELPER vec multiply_add(vec a, vec b, vec c) {
#if defined(X86)
    return TYPED(fmadd)(a, b, c);
#elif defined(__aarch64__) && REAL_BITS == 32
    return vfmaq_f32(c, a, b);
#elif defined(__aarch64__)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

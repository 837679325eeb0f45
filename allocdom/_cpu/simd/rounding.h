#ifndef ALLOCDOM_ROUNDING_H
#define ALLOCDOM_ROUNDING_H

#include "vector.h"

/* Keeps the compiler from fusing this product with a sum. It costs no instruction.
 *
 * In a * b + c * d either product may be fused, and two copies of one loop may choose differently. A matrix's last
 * bits would then depend on which copy its neighbours led it through. */
HELPER vec rounded(vec product) {
#if defined(__x86_64__)
    __asm__("" : "+v"(product));
#elif defined(__aarch64__)
    __asm__("" : "+w"(product));
#else
    __asm__("" : "+m"(product));
#endif
    return product;
}

#endif

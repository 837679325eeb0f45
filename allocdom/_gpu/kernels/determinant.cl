// det and slogdet from LU, and cho_logdet from a factor's diagonal.

// A product whose exponent is kept apart, so that no partial product leaves the range.
typedef struct { number mantissa; int exponent; } Product;

DEVICE Product normalized(number z, int exponent) {
    const int shift = exponent_of(larger_part(z) * (real)0.7);  // Near 1, its logarithm is accurate.
    Product result = {shifted(z, -shift), exponent + shift};
    return result;
}

DEVICE Product multiplied(Product product, number factor) {
    const Product plain = {times(product.mantissa, factor), product.exponent};
    if (larger_part(plain.mantissa) > 1 / SQUARABLE && pivot_size(plain.mantissa) < SQUARABLE) return plain;
    const Product scaled_factor = normalized(factor, product.exponent);
    return normalized(times(product.mantissa, scaled_factor.mantissa), scaled_factor.exponent);
}

DEVICE real log_magnitude(Product product) {
    product = normalized(product.mantissa, product.exponent);
    return log(magnitude(product.mantissa)) + product.exponent * (real)0.6931471805599453;
}

#if FROM_FACTOR  // sizes[0] is the order.

KERNEL(determinant)(PARAMETERS) {
    const int64 item = GROUP * GROUP_SIZE + THREAD;
    if (item >= arguments.count) return;
    const int64 step = arguments.strides[a_slot][BATCH_AXES] + arguments.strides[a_slot][BATCH_AXES + 1];
    Product product = {ONE, 0};
    for (int64 i = 0, offset = BATCH_OFFSET(a, item); i < arguments.sizes[0]; i++, offset += step)
        product = multiplied(product, make_number(a_load(offset, 0), 0));
    WRITE(out, BATCH_OFFSET(out, item), make_number(2 * log_magnitude(product), 0));
}

#else  // sizes[2] is check_finite.

KERNEL(determinant)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    BEGIN_JOB(JOB);
    LOAD(a, N, N, WHOLE, tiles[m * STRIDE + r * PITCH + c] = value);
    REPORT_SCAN();
    BARRIER();
    TAKE_MATRIX(tiles + TEAM_INDEX * STRIDE);
    int swaps = 0;
    factor_lu(matrix, tiles, &swaps);
    if (leads) {
        Product product = {make_number(swaps % 2 ? -1 : 1, 0), 0};
        EACH(i, 0, N) product = multiplied(product, A(i, i));
        const number mantissa = equals(product.mantissa, ZERO) ? ZERO : product.mantissa;  // never -0
        const int64 offset = BATCH_OFFSET(out, first + TEAM_INDEX);
#ifdef logarithm_slot
        const real size = magnitude(mantissa);
        const number unit = IS_COMPLEX ? over(mantissa, size) : make_number(copysign((real)1, RE(mantissa)), 0);
        WRITE(out, offset, size > 0 ? unit : mantissa);
        WRITE(logarithm, BATCH_OFFSET(logarithm, first + TEAM_INDEX), make_number(log_magnitude(product), 0));
#else
        out_store(offset, 0, ldexp((RESULT_REAL)RE(mantissa), product.exponent));
        if (out_parts == 2) out_store(offset, 1, ldexp((RESULT_REAL)IM(mantissa), product.exponent));
#endif
    }
}

#endif

# Householder reflections across a batch, with LAPACK's conventions. Include lanes.pxi first.
#
# A reflection is H = I - tau * v * v^H. The first element of v is 1 and is not stored, so its place holds other data.

cdef inline vec plus_square(vec total, number a) noexcept nogil:
    """total + |a|^2."""
    if number is vec:
        return total + a * a
    else:
        return total + a.re * a.re + a.im * a.im


cdef inline number plus_product(number total, number a, number b, bint conjugate_b) noexcept nogil:
    """total + a * b."""
    if number is vec:
        return total + a * b
    else:
        if conjugate_b:
            b.im = -b.im
        return cvec(total.re + a.re * b.re - a.im * b.im, total.im + a.re * b.im + a.im * b.re)


cdef inline vec sum_of_squares(number* x, index stride, index length) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef index i = 0
    while i + 1 < length:
        even, odd = plus_square(even, x[i * stride]), plus_square(odd, x[(i + 1) * stride])
        i += 2
    return (plus_square(even, x[i * stride]) if i < length else even) + odd


cdef inline vec largest_element(number* x, index stride, index length) noexcept nogil:
    cdef vec largest = splat(0)
    cdef index i
    for i in range(length):
        largest = larger(largest, largest_part(x[i * stride]))
    return largest


cdef inline vec square_range_margin(vec smallest, vec largest) noexcept nogil:
    """Negative in the lanes where these sums of squares may have lost digits to underflow, or are near overflow."""
    cdef vec limit = power_of_two(splat(MAX_EXPONENT - 2 * MANTISSA_BITS))
    return smaller(smallest - power_of_two(splat(2 * MANTISSA_BITS - MAX_EXPONENT)), limit - largest)


cdef vec rescale_reflection(number* x, index stride, index length, vec margin) noexcept nogil:
    """Brings x near to 1 in the lanes with a negative margin. Returns the factor that undoes it."""
    cdef vec scale = if_less(margin, splat(0), unit_scale(largest_element(x, stride, length)), splat(1))
    cdef index i
    for i in range(length):
        x[i * stride] = scaled(x[i * stride], scale)
    return splat(1) / scale


cdef inline vec make_reflection(number* x, index stride, index length, number* tau) noexcept nogil:
    """LAPACK's larfg: finds H such that H^H x = (beta, 0, ..., 0), and returns beta, which is real.

    x becomes beta and then the rest of v. Where x has that form already, tau is 0.
    """
    cdef vec zero = splat(0), unscale = splat(1), rest = sum_of_squares(x + stride, stride, length - 1)
    cdef vec total = plus_square(rest, x[0]), to_remove = rest
    cdef number inverse
    cdef index i
    if number is cvec:
        to_remove += x.im * x.im
    elif length == 1:
        tau[0] = zero
        return x[0]
    cdef vec margin = square_range_margin(to_remove, total)
    if any_less(margin, zero):
        to_remove = larger(to_remove, largest_element(x + stride, stride, length - 1))
        if number is cvec:
            to_remove = larger(to_remove, absolute(x.im))
        margin = if_less(zero, to_remove, margin, zero)
        unscale = rescale_reflection(x, stride, length, margin)
        total = if_less(margin, zero, sum_of_squares(x, stride, length), total)
    cdef vec first = real_part(x[0])
    cdef vec beta = from_bits(bits_of(vec_sqrt(total)) | (~bits_of(first) & bits_of(splat(-0.0))))
    cdef vec gap = first - beta  # The two have opposite signs, so nothing cancels.
    # Negative where there is nothing to remove. NaN counts as something, so that it spreads as it does in LAPACK.
    cdef vec idle = if_less(zero, to_remove, zero, to_remove - splat(1))
    if number is vec:
        tau[0], inverse = unless_less(idle, zero, -gap / beta), unless_less(idle, zero, splat(1) / gap)
    else:
        tau[0] = cvec(unless_less(idle, zero, -gap / beta), unless_less(idle, zero, -x.im / beta))
        total = splat(1) / (gap * gap + x.im * x.im)
        inverse = cvec(unless_less(idle, zero, gap * total), unless_less(idle, zero, -x.im * total))
    for i in range(1, length):
        x[i * stride] = product(x[i * stride], inverse)
    beta = if_less(idle, zero, first, beta * unscale)
    set_real(x, beta)
    return beta


cdef inline void reflect_some(
    number* v, index stride, index length, number tau, number* c, index row, index column, int count
) noexcept nogil:
    """`count` is a constant wherever this is inlined, so the sums live in registers."""
    cdef number sums[6]
    cdef number element
    cdef index i
    cdef int k
    for k in range(count):
        sums[k] = c[k * column]
    for i in range(1, length):
        element = v[i * stride]
        for k in range(count):
            sums[k] = plus_product(sums[k], c[i * row + k * column], element, True)
    for k in range(count):
        element = sums[k] = product(sums[k], tau)
        if number is vec:
            c[k * column] -= element
        else:
            c[k * column] = cvec(c[k * column].re - element.re, c[k * column].im - element.im)
    for i in range(1, length):
        element = v[i * stride]
        for k in range(count):
            c[i * row + k * column] = less_product(c[i * row + k * column], sums[k], element, False)


cdef inline void reflect_lines(
    number* v, index stride, index length, number tau, number* c, index row, index column, index columns
) noexcept nogil:
    while number is vec and columns >= 6:
        reflect_some(v, stride, length, tau, c, row, column, 6)
        c, columns = c + 6 * column, columns - 6
    while columns >= 3 and columns != 4:
        reflect_some(v, stride, length, tau, c, row, column, 3)
        c, columns = c + 3 * column, columns - 3
    if columns == 4:
        reflect_some(v, stride, length, tau, c, row, column, 4)
    elif columns == 2:
        reflect_some(v, stride, length, tau, c, row, column, 2)
    elif columns == 1:
        reflect_some(v, stride, length, tau, c, row, column, 1)


cdef void reflect_columns(
    number* v, index stride, number* tau, bint adjoint, number* c, index row, index column, index rows, index columns
) noexcept nogil:
    """c = H @ c, or H^H @ c if `adjoint`. v has `rows` elements."""
    reflect_lines(v, stride, rows, conjugated(tau[0], adjoint), c, row, column, columns)


cdef inline void multiply_reflections(
    number* q, Lanes form, number* v, Lanes v_form, number* taus, index count
) noexcept nogil:
    """LAPACK's ungqr: q becomes the first `form.columns` columns of H[0] @ ... @ H[count - 1].

    Column j of v holds H[j]'s vector below the diagonal. q may be v itself. Of the forms, `data` is not used.
    """
    cdef index row = form.row, column = form.column, rows = form.rows, i, j
    cdef number* vector
    cdef number* corner
    cdef number minus_tau
    for j in range(count, form.columns):
        for i in range(rows):
            set_real(&q[i * row + j * column], splat(0))
        set_real(&q[j * (row + column)], splat(1))
    for j in range(count - 1, -1, -1):
        vector, corner = v + j * (v_form.row + v_form.column), q + j * (row + column)
        if j + 1 < form.columns:
            reflect_columns(
                vector, v_form.row, &taus[j], False, corner + column, row, column, rows - j, form.columns - j - 1
            )
        minus_tau = scaled(taus[j], splat(-1))
        for i in range(1, rows - j):
            corner[i * row] = product(vector[i * v_form.row], minus_tau)
        corner[0] = minus_tau
        (<vec*>corner)[0] += splat(1)
        for i in range(j):
            set_real(&q[i * row + j * column], splat(0))

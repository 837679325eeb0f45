"""Determinants across a batch. With two outputs, they are the sign and the logarithm of the size."""

from libc.math cimport M_LN2, M_SQRT2

include "lanes.pxi"
include "lu.pxi"


cdef inline number normalized(number value, vec* exponent) noexcept nogil:
    """Moves a power of two into the exponent, so that no product leaves the range."""
    cdef vec scale = unit_scale(largest_part(value))
    exponent[0] -= exponent_of(scale)
    return scaled(value, scale)


cdef inline vec logarithm(vec size, vec exponent) noexcept nogil:
    """Of size * 2 ** exponent, by the series for 2 artanh((x - 1) / (x + 1)) with x near 1."""
    cdef vec x = normalized(size, &exponent), total = splat(0)
    cdef int k
    x, exponent = if_less(x, splat(M_SQRT2), x, x * splat(0.5)), exponent + if_less(x, splat(M_SQRT2), total, splat(1))
    x = (x - splat(1)) / (x + splat(1))
    for k in range(MANTISSA_BITS // 5, -1, -1):
        total = total * (x * x) + splat(<real>(2.0 / (2 * k + 1)))
    total = if_less(size, splat(<real>INFINITY), total * x + exponent * splat(<real>M_LN2), size)
    return if_equal(size, splat(0), splat(<real>-INFINITY), total)


cdef inline void multiply_pivots(number* a, Lanes form, Job* job, Group* group) noexcept nogil:
    cdef number* result = <number*>group.operands[1].data
    cdef number total, zero
    cdef vec exponent = splat(0), size
    cdef index j
    set_real(&total, group.scratch[0])
    for j in range(form.rows):
        total = normalized(product(total, normalized(a[j * (form.row + form.column)], &exponent)), &exponent)
    set_real(&zero, splat(0))
    if number is vec:
        size = absolute(total)
    else:
        size = vec_sqrt(total.re * total.re + total.im * total.im)
    if job.signature.count == 2:
        result[0] = where_equal(size, splat(0), zero, total)
        (<vec*>(result + 1))[0] = if_equal(size, splat(0), size, exponent)
        return
    if number is vec:
        result[0] = if_less(total, zero, splat(-1), if_less(zero, total, splat(1), size))
    else:
        result[0] = where_equal(size, splat(0), zero, cvec(total.re / size, total.im / size))
    (<vec*>group.operands[2].data)[0] = logarithm(size, exponent)


cdef inline void determine(number* unused, Job* job, Group* groups, int count, index order) noexcept nogil:
    cdef Lanes form = of_order(groups.operands[0], order)
    cdef vec pivot, sign
    cdef index j
    cdef int g
    for g in range(count):
        groups[g].scratch[0] = splat(1)
    for j in range(form.rows - 1):
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), j, form.rows - 1)
        for g in range(count):
            pivot, sign = eliminate_column(<number*>groups[g].operands[0].data, form, j), groups[g].scratch[0]
            groups[g].scratch[0] = if_equal(pivot, splat(<real>j), sign, -sign)
    for g in range(count):
        multiply_pivots(<number*>groups[g].operands[0].data, form, job, &groups[g])


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    cdef index n = groups.operands[0].rows
    if job.reals_per_element == 2:
        determine(<cvec*>NULL, job, groups, count, 0)
    elif n == 2:
        determine(<vec*>NULL, job, groups, count, 2)
    elif n == 3:
        determine(<vec*>NULL, job, groups, count, 3)
    elif n == 4:
        determine(<vec*>NULL, job, groups, count, 4)
    else:
        determine(<vec*>NULL, job, groups, count, 0)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

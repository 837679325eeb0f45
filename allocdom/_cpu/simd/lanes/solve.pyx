"""Linear systems and inverses across a batch. The scratch holds n pivots, and two columns of probes."""

from allocdom._cpu.options.solve cimport *  # no-cython-lint

include "lanes.pxi"
include "cholesky_columns.pxi"
include "lu.pxi"


cdef void fill_in(number* a, Lanes form, SolveOptions* options) noexcept nogil:
    """Replaces the elements that the structure says not to read."""
    cdef Structure structure = options.structure
    cdef number* used
    cdef number* unused
    cdef index i, j
    form = form if options.lower else transposed(form)
    for i in range(form.rows):
        if structure == HERMITIAN:
            set_real(&a[i * (form.row + form.column)], real_part(a[i * (form.row + form.column)]))
        for j in range(i - (structure == TRIDIAGONAL)):
            used, unused = a + i * form.row + j * form.column, a + j * form.row + i * form.column
            if structure >= SYMMETRIC:
                unused[0] = conjugated(used[0], structure == HERMITIAN)
                continue
            set_real(unused, splat(0))
            if structure != TRIANGLE:
                set_real(used, splat(0))


cdef inline vec one_norm(number* a, Lanes form) noexcept nogil:
    cdef vec norm = splat(0), total
    cdef index i, j
    for j in range(form.columns):
        total = splat(0)
        for i in range(form.rows):
            total += magnitude(a[i * form.row + j * form.column])
        norm = larger(norm, total)
    return norm


cdef void multiply_all(number* a, Lanes form, vec factor) noexcept nogil:
    cdef index i
    for i in range(span_of(form)):
        a[i] = scaled(a[i], factor)


cdef inline vec bring_into_range(number* a, Lanes form, vec* norm) noexcept nogil:
    """Scales matrices that are near an end of the range, by a power of two that it returns. Gives their norms."""
    cdef vec high = power_of_two(splat(MAX_EXPONENT - 16)), low = power_of_two(splat(MANTISSA_BITS + 8 - MAX_EXPONENT))
    cdef vec scale = splat(1)
    norm[0] = one_norm(a, form)
    if any_less(high, norm[0]) or any_less(norm[0], low):
        scale = if_less(norm[0], low, power_of_two(splat(2 * MANTISSA_BITS)), scale)
        scale = if_less(high, norm[0], power_of_two(splat(-16)), scale)
        multiply_all(a, form, scale)
        norm[0] = one_norm(a, form)
    return scale


cdef inline void set_unit_columns(number* x, Lanes form, index first, vec value) noexcept nogil:
    cdef index i
    for i in range(span_of(form)):
        set_real(&x[i], splat(0))
    for i in range(form.columns):
        set_real(&x[(first + i) * form.row + i * form.column], value)


cdef inline void apply_inverse(
    number* a, Lanes form, vec* pivots, SolveOptions* options, Lanes x, bint unrolled
) noexcept nogil:
    """Solves in x's place, given the factors of the options' method."""
    cdef index j
    if options.method == GENERAL:
        for j in range(form.rows - 1):
            take_step(<number*>x.data, x, j, 0, x.columns, pivots[j], a + j * (form.row + form.column), form.row)
        substitute(a, form, False, False, False, x, unrolled)
    elif options.method == TRIANGULAR:
        substitute(a, form, options.lower, options.conjugate, options.unit_diagonal, x, unrolled)
    elif options.method == PIVOTED:
        apply_pivoted_inverse(a, form, pivots, options, x)
    else:
        form = form if options.lower else transposed(form)
        substitute(a, form, True, not options.lower, False, x, unrolled)
        substitute(a, transposed(form), False, options.lower, False, x, unrolled)


cdef void apply_pivoted_inverse(number* a, Lanes form, vec* pivots, SolveOptions* options, Lanes x) noexcept nogil:
    cdef index n = form.rows, j
    for j in range(0 if options.transposed else n - 1):
        take_step(<number*>x.data, x, j, 0, x.columns, pivots[j], a, 0)
    substitute(a, form, True, options.conjugate, not options.transposed, x, False)
    substitute(a, form, False, options.conjugate, options.transposed, x, False)
    for j in range(n - 2 if options.transposed else -1, -1, -1):
        take_step(<number*>x.data, x, j, 0, x.columns, pivots[j], a, 0)


cdef void apply_any_inverse(number* a, Lanes form, vec* pivots, Job* job, Lanes x) noexcept nogil:
    apply_inverse(a, form, pivots, solving(job), x, False)


cdef inline vec condition_of(number* a, Lanes form, vec* pivots, Job* job, vec norm) noexcept nogil:
    """The condition in the 1-norm. Where a cheap test shows that it is far below 1 / EPSILON, it may be 0."""
    cdef index n = form.rows, i
    cdef vec inverse = splat(1) / norm, share = splat(1), size
    for i in range(n):
        size = largest_part(a[i * (form.row + form.column)])
        share *= (size * size if solving(job).method == POSITIVE else size) * inverse
    # By Hadamard's inequality for the cofactors, the condition is at most n * norm ** n / |det|.
    if not any_less(share, splat(<real>(2 * n) * EPSILON)):
        return splat(0)
    return probed_condition(a, form, pivots, job, norm)


cdef vec probed_condition(number* a, Lanes form, vec* pivots, Job* job, vec norm) noexcept nogil:
    cdef index n = form.rows, i
    cdef number* probes = <number*>(pivots + n)
    cdef Lanes x = Lanes(probes, n, 2, 2, 1)
    cdef vec condition = splat(0)
    # With the norm on the right-hand side, the solution stays in range unless the condition leaves it.
    for i in range(2 * n):
        set_real(&probes[i], norm * splat(<real>probe(i)))
    apply_any_inverse(a, form, pivots, job, x)
    if not any_less(splat(<real>(1 / EPSILON / probe_margin(job))), finite_norm(probes, x)):
        return condition
    x.columns = x.row = 1
    for i in range(n):
        set_unit_columns(probes, x, i, norm)
        apply_any_inverse(a, form, pivots, job, x)
        condition = larger(condition, finite_norm(probes, x))
    return condition


cdef inline vec finite_norm(number* x, Lanes form) noexcept nogil:
    """The sum of all magnitudes, with infinity for NaN."""
    cdef vec total = splat(0)
    cdef index i
    for i in range(span_of(form)):
        total += magnitude(x[i])
    return if_less(total, splat(<real>INFINITY), total, splat(<real>INFINITY))


cdef inline void solve_checked(number* a, Lanes form, Job* job, Group* group, Lanes x, bint unrolled) noexcept nogil:
    """For `solve` and `inv`."""
    cdef SolveOptions* options = solving(job)
    cdef Lanes below = form if options.lower else transposed(form)
    cdef vec norm, other_norm, info = splat(0), condition, b_scale = splat(1)
    cdef index j
    if options.structure != FULL:
        fill_in(a, form, options)
    cdef vec scale = bring_into_range(a, form, &norm)
    if options.inverts:
        set_unit_columns(<number*>x.data, x, 0, splat(1))
    else:
        b_scale = bring_into_range(<number*>x.data, x, &other_norm)
    for j in range(form.rows):
        if options.method == POSITIVE:
            info = factor_column(a, form.rows, below.row, below.column, j, info)
        elif options.method == GENERAL:
            group.scratch[j] = eliminate_column(a, form, j)
    if options.method != POSITIVE:
        info = first_zero_pivot(a, form)
    apply_inverse(a, form, group.scratch, options, x, unrolled)
    if not options.checks_condition:
        condition = splat(0)
    elif options.inverts:
        condition = norm * one_norm(<number*>x.data, x)
    else:
        condition = condition_of(a, form, group.scratch, job, norm)
    if any_less(splat(0), absolute(scale - b_scale)):
        multiply_all(<number*>x.data, x, scale / b_scale)
    group.info = if_less(splat(0), info, info, if_less(condition, splat(1 / EPSILON), info, splat(ILL_CONDITIONED)))


cdef inline vec first_bad_pivot(vec* pivots, index n) noexcept nogil:
    cdef vec info = splat(0), row
    cdef index j
    for j in range(n - 1, -1, -1):
        row = splat(<real>j)
        info = if_less(pivots[j], row, row + splat(1), if_less(pivots[j], splat(<real>n), info, row + splat(1)))
    return info


cdef inline void solve_groups(number* unused, Job* job, Group* groups, int count, index order) noexcept nogil:
    cdef SolveOptions* options = solving(job)
    cdef Lanes form = of_order(transposed(groups.operands[0]) if options.transposed else groups.operands[0], order)
    cdef Lanes x = groups.operands[job.signature.inputs]
    cdef int g
    x.rows = form.rows
    for g in range(count):
        a, pivots = <number*>groups[g].operands[0].data, <vec*>groups[g].operands[1].data
        x.data = groups[g].operands[job.signature.inputs].data
        if not order and form.rows <= 8 and job.count > WIDTH:
            prefetch_part(&groups[g], 0, 2, 1, sizeof(number) // sizeof(vec), 0, 1)
        if options.method == GENERAL or options.structure != FULL:
            solve_checked(a, form, job, &groups[g], x, order)
            continue
        if options.method == PIVOTED:
            groups[g].info = first_bad_pivot(pivots, form.rows)
        elif not options.unit_diagonal:
            groups[g].info = first_zero_pivot(a, form)
        apply_inverse(a, form, pivots, options, x, order)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    cdef index n = groups.operands[0].rows
    if job.reals_per_element == 2:
        solve_groups(<cvec*>NULL, job, groups, count, 0)
    elif n == 2:
        solve_groups(<vec*>NULL, job, groups, count, 2)
    elif n == 3:
        solve_groups(<vec*>NULL, job, groups, count, 3)
    elif n == 4:
        solve_groups(<vec*>NULL, job, groups, count, 4)
    else:
        solve_groups(<vec*>NULL, job, groups, count, 0)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""Least squares and the pseudoinverse across a batch.

Both come down to the pseudoinverse of a bidiagonal matrix. At full rank that is a substitution, so singular vectors
are found only for groups in which some matrix falls short of it.
"""

from allocdom._cpu.options.svd cimport LEAST_SQUARES, relative_cutoff, svd_options

include "bidiagonal.pxi"

cdef struct Problem:
    Reduction reduction
    vec doubtful    # 1 where the singular vectors are needed
    vec rank
    vec* inverses   # of B's diagonal
    vec* weights    # the inverses of the singular values, or 0 for those that are cut off
    vec* scratch


cdef inline vec cutoff_for(Job* job, Reduction* reduction, vec largest) noexcept nogil:
    cdef vec fixed = scale_up(splat(<real>svd_options(job).atol), reduction.scale)
    return fixed + largest * splat(<real>relative_cutoff(job, reduction.a.rows))


cdef inline void judge_by_bounds(Job* job, Problem* problem) noexcept nogil:
    """Needs no iteration. The 1-norm of B's inverse follows from a recurrence, and bounds its 2-norm."""
    cdef Step* steps = problem.reduction.b.steps
    cdef index n = problem.reduction.a.columns, j
    cdef vec column_sum = splat(0), inverse_norm = splat(0), norm = splat(0), above = splat(0)
    for j in range(n):
        column_sum = (splat(1) + above * column_sum) * absolute(problem.inverses[j])
        above = absolute(steps[j].e)
        inverse_norm, norm = larger(column_sum, inverse_norm), larger(norm, absolute(steps[j].d) + above)
    cdef vec cutoff = larger(cutoff_for(job, &problem.reduction, norm + norm), negligible())
    problem.doubtful = if_less(cutoff * inverse_norm * splat(real_sqrt(n + 1)), splat(1), splat(0), splat(1))
    problem.rank = splat(<real>n)


cdef inline void cut_off_values(Job* job, Problem* problem) noexcept nogil:
    cdef Step* steps = problem.reduction.b.steps
    cdef index n = problem.reduction.a.columns, j
    cdef vec largest = splat(0), rank = splat(0)
    for j in range(n):
        largest = larger(largest, steps[j].d)
    cdef vec cutoff = cutoff_for(job, &problem.reduction, largest)
    for j in range(n):
        problem.weights[j] = if_less(cutoff, steps[j].d, splat(1) / steps[j].d, splat(0))
        rank += if_less(cutoff, steps[j].d, splat(1), splat(0))
    problem.rank = rank


cdef inline number weighted_sum(vec* weights, index weight_stride, number* x, index stride, index n) noexcept nogil:
    cdef number total = scaled(x[0], weights[0])
    cdef index i
    for i in range(1, n):
        if number is vec:
            total += x[i * stride] * weights[i * weight_stride]
        else:
            total.re += x[i * stride].re * weights[i * weight_stride]
            total.im += x[i * stride].im * weights[i * weight_stride]
    return total


cdef inline void substitute(Problem* problem, bint transpose, number* y, index stride) noexcept nogil:
    """Divides a vector by B, or by its transpose."""
    cdef Lanes a = problem.reduction.a
    cdef index n = a.columns, i = 0 if transpose else n - 1, _step
    cdef number known = scaled(y[i * stride], problem.inverses[i])
    cdef vec e
    y[i * stride] = known
    for _step in range(n - 1):
        i += 1 if transpose else -1
        e = real_part((<number*>a.data)[(i - transpose) * (a.row + a.column) + a.column])
        if number is vec:
            known = y[i * stride] - e * known
        else:
            known = cvec(y[i * stride].re - e * known.re, y[i * stride].im - e * known.im)
        known = scaled(known, problem.inverses[i])
        y[i * stride] = known


cdef void solve_bidiagonal(number* along, Problem* problem, bint transpose, Lanes y) noexcept nogil:
    """Multiplies n rows by the pseudoinverse of B, or of its transpose. `along` is room for n numbers."""
    cdef vec** vectors = problem.reduction.b.vectors
    cdef index n = problem.reduction.a.columns, c, j
    cdef number* column
    cdef number slow
    cdef size_t part
    for c in range(y.columns):
        column = <number*>y.data + c * y.column
        for j in range(n if vectors[0] else 0):
            along[j] = scaled(weighted_sum(vectors[transpose] + j * n, 1, column, y.row, n), problem.weights[j])
        substitute(problem, transpose, column, y.row)
        for j in range(n if vectors[0] else 0):
            slow = weighted_sum(vectors[not transpose] + j, n, along, 1, n)
            for part in range(sizeof(number) // sizeof(vec)):
                (<vec*>(column + j * y.row))[part] = if_less(
                    splat(0), problem.doubtful, (<vec*>&slow)[part], (<vec*>(column + j * y.row))[part]
                )


cdef inline void conjugate_and_scale(number* x, index stride, index length, vec first, vec second) noexcept nogil:
    """The product of the two factors may be out of range. Zeros become positive, whatever the other lanes did."""
    cdef index i
    for i in range(length):
        if number is vec:
            x[i * stride] = x[i * stride] * first * second + splat(0)
        else:
            x[i * stride] = cvec(
                x[i * stride].re * first * second + splat(0), splat(0) - x[i * stride].im * first * second
            )


cdef inline void finish_pseudoinverse(number* unused, Problem* problem, Group* group) noexcept nogil:
    """It is the conjugate of G @ pinv(B) @ Q^T."""
    cdef Reduction* reduction = &problem.reduction
    cdef Lanes x = transposed(group.operands[1]) if is_wide(group) else group.operands[1]
    cdef Lanes square = Lanes(x.data, x.rows, x.rows, x.row, x.column)
    set_identity(unused, x)
    solve_bidiagonal(<number*>problem.scratch, problem, False, square)
    apply_reflections(unused, reduction, RIGHT, False, square)
    apply_reflections(unused, reduction, LEFT, False, transposed(x))
    conjugate_and_scale(<number*>x.data, 1, span_of(x), power_of_two(splat(HEADROOM)), reduction.scale.unit)


cdef inline void finish_least_squares(number* unused, Problem* problem, Group* group) noexcept nogil:
    """For a tall matrix, x = conj(G) @ pinv(B) @ Q^H @ b."""
    cdef Reduction* reduction = &problem.reduction
    cdef Lanes b = group.operands[1], x = group.operands[2], residues = group.operands[3]
    cdef index n = reduction.a.columns, i, c
    cdef vec* units = problem.scratch + 2 * n  # for each column of b
    cdef vec exponent, half, back, squares
    cdef number* column
    for c in range(b.columns):
        column = <number*>b.data + c * b.column
        units[c] = unit_scale(largest_element(column, b.row, b.rows))
        for i in range(b.rows):
            column[i * b.row] = scaled(column[i * b.row], units[c])
    apply_reflections(unused, reduction, is_wide(group), True, b)
    solve_bidiagonal(<number*>problem.scratch, problem, is_wide(group), b)
    for c in range(b.columns):
        column = <number*>x.data + c * x.column
        for i in range(n):
            column[i * x.row] = conjugated((<number*>b.data)[i * b.row + c * b.column], True)
        for i in range(n, x.rows):
            set_real(&column[i * x.row], splat(0))
    apply_reflections(unused, reduction, not is_wide(group), False, x)
    for c in range(b.columns):
        exponent = exponent_of(reduction.scale.unit) - exponent_of(units[c]) + splat(HEADROOM)
        exponent = smaller(exponent, splat(2 * MAX_EXPONENT - 2))
        half = (exponent * splat(0.5) + splat(ROUNDER)) - splat(ROUNDER)
        column = <number*>x.data + c * x.column
        conjugate_and_scale(column, x.row, x.rows, power_of_two(half), power_of_two(exponent - half))
    for c in range(residues.rows):
        back = power_of_two(-exponent_of(units[c]))
        squares = sum_of_squares(<number*>b.data + n * b.row + c * b.column, b.row, b.rows - n) * back * back
        set_real(<number*>residues.data + c, if_less(problem.rank, splat(<real>n), splat(<real>NAN), squares))


cdef inline void solve(number* unused, Job* job, Group* groups, int count) noexcept nogil:
    cdef Reduction reductions[MOST_GROUPS]
    cdef Problem problems[MOST_GROUPS]
    cdef Bidiagonal* matrices[MOST_GROUPS]
    cdef bint least_squares = svd_options(job).task == LEAST_SQUARES
    cdef Problem* problem
    cdef vec* values
    cdef index n = shorter_side(groups), j
    cdef int iterating = 0, g
    for g in range(count):
        problem = &problems[g]
        problem.inverses = begin_reduction(&reductions[g], &groups[g], job.reals_per_element)
        problem.weights = problem.inverses + n
        problem.scratch = problem.weights + n + 2 * n * n
    bidiagonalize(unused, reductions, groups, count)
    for g in range(count):
        problem = &problems[g]
        problem.reduction = reductions[g]
        for j in range(n):
            problem.inverses[j] = splat(1) / problem.reduction.b.steps[j].d
        judge_by_bounds(job, problem)
        if any_less(splat(0), problem.doubtful):
            want_vectors(&problem.reduction, problem.weights + n)
        if least_squares or problem.reduction.b.vectors[0]:
            matrices[iterating] = &problem.reduction.b
            iterating += 1
    diagonalize(matrices, iterating, n)
    for g in range(count):
        problem = &problems[g]
        if problem.reduction.b.vectors[0]:
            cut_off_values(job, problem)
        if least_squares:
            values = <vec*>groups[g].operands[5].data
            rank_singular_values(&problem.reduction, problem.scratch, problem.scratch + n, values)
            finish_least_squares(unused, problem, &groups[g])
            (<vec*>groups[g].operands[4].data)[0] = problem.rank
        else:
            finish_pseudoinverse(unused, problem, &groups[g])
            if job.signature.count == 3:
                (<vec*>groups[g].operands[2].data)[0] = problem.rank


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        solve(<vec*>NULL, job, groups, count)
    else:
        solve(<cvec*>NULL, job, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

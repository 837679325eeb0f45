"""The solving kernel for large matrices."""

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport fabs
from libc.string cimport memset

from allocdom._core.base.threads cimport spread
from allocdom._cpu.kernels cimport (
    FACTORED, GENERAL, ILL_CONDITIONED, KERNEL_BYTES, POSITIVE, TRIANGULAR, beats_lapack, by_rows, flip, matrix_at,
)
from allocdom._cpu.lapack.cholesky cimport factor_in_panels
from allocdom._cpu.lapack.routines cimport Flag, Scalar, leading, real_at, routines_for, scalar


cdef struct System:
    Job* job
    Stack stacks[3]

ctypedef double (*DoubleNorm)(Flag, void*, int*, void*, int*, void*) noexcept nogil
ctypedef float (*SingleNorm)(Flag, void*, int*, void*, int*, void*) noexcept nogil


cdef void substitute(Job* job, Stack* t, bint lower, bint conjugate, bint unit, Stack* x) noexcept nogil:
    """x = t^-1 x, where `conjugate` is applied to t."""
    cdef Scalar one = scalar(job, 1, 0)
    cdef bint t_by_rows = by_rows(t, job.reals_per_element), from_right = by_rows(
        x, job.reals_per_element
    ) and x.columns > 1
    cdef int n = t.rows, columns = x.columns, ld = leading(job, t), x_ld = leading(job, x)
    cdef int step = max(x.row_stride // job.reals_per_element, 1)
    cdef Flag triangle = "U" if lower == t_by_rows else "L"
    cdef Flag diagonal = "U" if unit else "N"
    # BLAS can conjugate only together with a transposition, so otherwise x is conjugated instead.
    cdef bint transposes = t_by_rows != from_right, around = conjugate and job.reals_per_element == 2 and not transposes
    cdef Flag operation = "N" if not transposes else "C" if conjugate else "T"
    if around:
        conjugate_matrix(job, x)
    if columns == 1:
        routines_for(job).trsv(triangle, operation, diagonal, &n, t.data, &ld, x.data, &step)
    elif from_right:
        routines_for(job).trsm("R", triangle, operation, diagonal, &columns, &n, &one, t.data, &ld, x.data, &x_ld)
    else:
        routines_for(job).trsm("L", triangle, operation, diagonal, &n, &columns, &one, t.data, &ld, x.data, &x_ld)
    if around:
        conjugate_matrix(job, x)


cdef void conjugate_matrix(Job* job, Stack* x) noexcept nogil:
    cdef Stack stored = x[0]
    cdef Py_ssize_t i, j, at
    if not by_rows(x, 2):
        flip(&stored)
    for i in range(stored.rows):
        for j in range(stored.columns):
            at = i * stored.row_stride + 2 * j + 1
            if job.double_precision:
                (<double*>x.data)[at] *= -1
            else:
                (<float*>x.data)[at] *= -1


cdef void solve_with_factor(Job* job, Stack* factor, Stack* x) noexcept nogil:
    cdef Stack below = factor[0]
    if not job.lower:
        flip(&below)
    substitute(job, &below, True, not job.lower, False, x)
    flip(&below)
    substitute(job, &below, False, job.lower, False, x)


cdef int first_zero_pivot(Job* job, Stack* t) noexcept nogil:
    cdef Py_ssize_t j, at
    cdef double size
    for j in range(t.rows):
        at = j * (t.row_stride + t.column_stride)
        size = real_at(job, t.data, at)
        size = size if size or job.reals_per_element == 1 else real_at(job, t.data, at + 1)
        if not (size > 0 or size < 0):
            return j + 1
    return 0


cdef void set_identity(Job* job, Stack* x) noexcept nogil:
    cdef Py_ssize_t size = 4 << job.double_precision, line = max(x.row_stride, x.column_stride), i
    for i in range(x.rows):
        memset(<char*>x.data + i * line * size, 0, x.rows * job.reals_per_element * size)
        if job.double_precision:
            (<double*>x.data)[i * (line + job.reals_per_element)] = 1
        else:
            (<float*>x.data)[i * (line + job.reals_per_element)] = 1


cdef inline Scalar norm_of(Job* job, Stack* a, Stack* factors, Flag triangle) noexcept nogil:
    """The 1-norm of `a` as LAPACK sees it in the factors' order. It is Hermitian if a triangle is named."""
    cdef Flag kind = "1" if by_rows(a, job.reals_per_element) == by_rows(factors, job.reals_per_element) else "I"
    cdef int n = a.rows, ld = leading(job, a)
    cdef void* routine = routines_for(job).lanhe if triangle else routines_for(job).lange
    cdef void* second = <void*>triangle if triangle else <void*>&n
    if job.double_precision:
        return scalar(job, (<DoubleNorm>routine)(kind, second, &n, a.data, &ld, job.spare), 0)
    return scalar(job, (<SingleNorm>routine)(kind, second, &n, a.data, &ld, job.spare), 0)


cdef bint looks_ill_conditioned(Job* job, Stack* factors, Flag triangle) noexcept nogil:
    """One substitution with scattered signs. It errs towards doubt, and costs far less than LAPACK's estimate."""
    cdef int n = factors.rows, ld = leading(job, factors), step = 1
    cdef Py_ssize_t i, diagonal = factors.row_stride + factors.column_stride
    cdef double largest = 0, growth = 0, sign
    for i in range(n * job.reals_per_element):
        sign = (<unsigned int>i * 2654435761U >> 8) / 16777216.0 - 0.4
        if job.double_precision:
            (<double*>job.spare)[i] = sign
        else:
            (<float*>job.spare)[i] = <float>sign
    routines_for(job).trsv(triangle, "N", "N", &n, factors.data, &ld, job.spare, &step)
    for i in range(n * job.reals_per_element):
        growth += fabs(real_at(job, job.spare, i))
        largest = max(
            largest, fabs(real_at(job, factors.data, i // job.reals_per_element * diagonal + i % job.reals_per_element))
        )
    growth *= largest
    return not (growth * growth if job.method == POSITIVE else growth) * 32 * epsilon(job) < 1


cdef inline double epsilon(Job* job) noexcept nogil:
    return DBL_EPSILON if job.double_precision else FLT_EPSILON


cdef int factor_and_solve(Job* job, Stack* original, Stack* a, Stack* x, int* pivots, void* workspace) noexcept nogil:
    """`a` is the original or a copy, and is overwritten. For getrs, x is stored by columns."""
    cdef int n = a.rows, ld = leading(job, a), columns = x.columns, x_ld = max(
        x.column_stride // job.reals_per_element, n
    ), info
    cdef int ignored, work_length = SPARE_PER_ROW * n // 32
    cdef bint positive = job.method == POSITIVE, in_place = a.data == original.data
    cdef Flag triangle = "L" if positive and job.lower != by_rows(a, job.reals_per_element) else "U"
    cdef Scalar norm, reciprocal = scalar(job, 1, 0)
    cdef Stack system[3]
    cdef char* second = <char*>job.spare + 32 * n
    if in_place:
        norm = norm_of(job, original, a, triangle if positive else NULL)
    if positive:
        info = factor_in_panels(job, a, workspace)
    else:
        if beats_lapack(job, n):
            job.kernels.factor_lu(job, a, pivots, workspace)
        else:
            routines_for(job).getrf(&n, &n, a.data, &ld, pivots, &info)
        info = first_zero_pivot(job, a)
    if info:
        return info

    if looks_ill_conditioned(job, a, triangle):
        if not in_place:
            norm = norm_of(job, original, a, triangle if positive else NULL)
        if positive:
            routines_for(job).pocon(triangle, &n, a.data, &ld, &norm, &reciprocal, job.spare, second, &ignored)
        else:
            routines_for(job).gecon("1", &n, a.data, &ld, &norm, &reciprocal, job.spare, second, &ignored)
    if beats_lapack(job, n) and columns > 1 and (positive or not by_rows(a, job.reals_per_element)):
        system[0], system[1], system[2] = a[0], x[0], x[0]
        job.kernels.substitute_many(job, system, NULL if positive else pivots, workspace)
    elif positive:
        if job.inverts:
            set_identity(job, x)
        solve_with_factor(job, a, x)
    elif job.inverts:
        routines_for(job).getri(&n, a.data, &ld, pivots, job.spare, &work_length, &ignored)
    else:
        routines_for(job).getrs(
            "T" if by_rows(a, job.reals_per_element) else "N", &n, &columns, a.data, &ld, pivots, x.data, &x_ld,
            &ignored
        )
    return 0 if real_at(job, &reciprocal, 0) >= epsilon(job) else ILL_CONDITIONED


cdef inline void copy_matrix(Job* job, Stack* target, Stack* source) noexcept nogil:
    cdef Stack pair[2]
    pair[0], pair[1] = source[0], target[0]
    if target.data != source.data:
        job.kernels.pack(job, pair, 1, NULL)


cdef void scan_inputs(Job* job, Stack* system) noexcept nogil:
    if job.check_finite:
        job.kernels.scan(job, &system[0], 1, NULL)
        if not job.inverts:
            job.kernels.scan(job, &system[1], 1, NULL)


cdef void substitute_and_scan(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    """Two items, which two threads can take."""
    cdef System* system = <System*>context
    cdef Job* job = system.job
    cdef Stack* a = &system.stacks[0]
    cdef Stack* x = &system.stacks[2]
    if start == 0 and x.columns > 1 and beats_lapack(job, a.rows):
        job.kernels.substitute_many(job, system.stacks, NULL, workspace)
    elif start == 0:
        copy_matrix(job, x, &system.stacks[1])
        if job.method == TRIANGULAR:
            substitute(job, a, job.lower, job.conjugate, job.unit_diagonal, x)
        else:
            solve_with_factor(job, a, x)
    if stop == 2:
        scan_inputs(job, system.stacks)


cdef int solve_unfactored(Job* shared, Stack a, Stack b, Stack x, void* workspace) noexcept nogil:
    cdef Job own = shared[0]
    cdef Job* job = &own
    if job.spare == NULL:
        job.factor = <char*>workspace + KERNEL_BYTES // 2
        job.spare = <char*>workspace + KERNEL_BYTES - SPARE_WITHOUT_GETRI * a.rows
    cdef int* pivots = <int*>job.spare
    job.spare = <char*>job.spare + 16 * a.rows
    if not job.inverts:
        copy_matrix(job, &x, &b)
    elif job.method == GENERAL and by_rows(&x, job.reals_per_element):  # Then it is the transpose that is inverted.
        flip(&a)
        flip(&x)
    cdef Stack factor = x if inverts_in_place(job, a.rows) else a
    if job.keeps_matrix:
        factor = Stack(job.factor, a.rows, a.rows, a.rows * job.reals_per_element, job.reals_per_element, 0)
        if not by_rows(&a, job.reals_per_element) or job.method == GENERAL:
            flip(&factor)
    copy_matrix(job, &factor, &a)
    return factor_and_solve(job, &a, &factor, &x, pivots, workspace)


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef System system
    cdef Py_ssize_t n = stacks[0].rows, i
    cdef int info = 0, slot
    # With several right-hand sides, BLAS wants the other threads for itself.
    cdef double nanoseconds = 0.1 * n * n if job.check_finite and stacks[2].columns == 1 else 0
    system.job = job
    for i in range(count):
        for slot in range(3):
            system.stacks[slot] = matrix_at(job, &stacks[slot], i)
        if job.method == TRIANGULAR or job.method == FACTORED:
            spread(substitute_and_scan, &system, 2, nanoseconds, 1, workspace)
            info = 0 if job.unit_diagonal else first_zero_pivot(job, &system.stacks[0])
        else:
            scan_inputs(job, system.stacks)
            if not job.saw_nonfinite:
                info = solve_unfactored(job, system.stacks[0], system.stacks[1], system.stacks[2], workspace)
        if job.saw_nonfinite:
            return
        job.kernels.report(job, &stacks[2], &stacks[3], i, info)

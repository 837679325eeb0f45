"""Solving with a large matrix that is triangular, or factored already."""

from libc.math cimport fabs
from libc.string cimport memset

from allocdom._core.base.threads cimport spread
from allocdom._cpu.kernels cimport (
    as_stored, by_rows, element_bytes, flip, matrix_at, report, room_of, substitution_beats_blas,
)
from allocdom._cpu.lapack.routines cimport (
    Flag, Scalar, Trsm, Variants, declare, element_at, for_job, leading, number_at, scalar, set_number_at,
)
from allocdom._cpu.lapack.structure cimport conjugate_all
from allocdom._cpu.options.solve cimport FACTORED, GENERAL, PIVOTED, POSITIVE, TRIANGULAR, SolveOptions, solving

ctypedef void (*Laswp)(int*, void*, int*, int*, int*, int*, int*) noexcept nogil
ctypedef void (*Swap)(int*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Trsv)(Flag, Flag, Flag, int*, void*, int*, void*, int*) noexcept nogil

cdef Variants LASWP, SWAP, TRSM, TRSV
declare(&LASWP, "laswp", "laswp")
declare(&SWAP, "swap", "swap")
declare(&TRSM, "trsm", "trsm")
declare(&TRSV, "trsv", "trsv")

cdef struct System:
    Job* job
    Stack a, b, x
    int* pivots


cdef void substitute(Job* job, Stack* t, bint lower, bint conjugate, bint unit, Stack* x) noexcept nogil:
    """x = t^-1 x, where `conjugate` is applied to t."""
    cdef Scalar one = scalar(job, 1, 0)
    cdef bint t_by_rows = by_rows(t, job.reals_per_element)
    cdef bint from_right = by_rows(x, job.reals_per_element) and x.columns > 1
    cdef int n = t.rows, columns = x.columns, ld = leading(job, t), x_ld = leading(job, x)
    cdef int step = max(x.row_stride // job.reals_per_element, 1)
    cdef Flag triangle = "U" if lower == t_by_rows else "L"
    cdef Flag diagonal = "U" if unit else "N"
    # BLAS can conjugate only together with a transposition, so otherwise x is conjugated instead.
    cdef bint transposes = t_by_rows != from_right, around = conjugate and job.reals_per_element == 2 and not transposes
    cdef Flag operation = "N" if not transposes else "C" if conjugate else "T"
    if around:
        conjugate_all(job, x[0])
    if columns == 1:
        (<Trsv>for_job(job, &TRSV))(triangle, operation, diagonal, &n, t.data, &ld, x.data, &step)
    elif from_right:
        (<Trsm>for_job(job, &TRSM))("R", triangle, operation, diagonal, &columns, &n, &one, t.data, &ld, x.data, &x_ld)
    else:
        (<Trsm>for_job(job, &TRSM))("L", triangle, operation, diagonal, &n, &columns, &one, t.data, &ld, x.data, &x_ld)
    if around:
        conjugate_all(job, x[0])


cdef void exchange_rows(Job* job, Stack* x, int* pivots, int direction) noexcept nogil:
    cdef int n = x.rows, columns = x.columns, ld = leading(job, x), one = 1, i, row
    cdef double complex kept
    if columns > 1 and not by_rows(x, job.reals_per_element):
        (<Laswp>for_job(job, &LASWP))(&columns, x.data, &ld, &one, &n, pivots, &direction)
        return
    for i in range(n):
        row = i if direction > 0 else n - 1 - i
        if columns == 1:
            kept = number_at(job, x, row, 0)
            set_number_at(job, x, row, 0, number_at(job, x, pivots[row] - 1, 0))
            set_number_at(job, x, pivots[row] - 1, 0, kept)
        elif pivots[row] - 1 != row:
            other = element_at(job, x, pivots[row] - 1, 0)
            (<Swap>for_job(job, &SWAP))(&columns, element_at(job, x, row, 0), &one, other, &one)


cdef void set_identity(Job* job, Stack x) noexcept nogil:
    cdef Py_ssize_t i
    x = as_stored(&x, job.reals_per_element)
    for i in range(x.rows):
        memset(element_at(job, &x, i, 0), 0, x.columns * element_bytes(job))
        set_number_at(job, &x, i, i, 1)


cdef void apply_inverse(Job* job, Stack a, int* pivots, Stack b, Stack x, void* workspace) noexcept nogil:
    """x = a^-1 b, given the factors of the job's method. `a` is transposed already, and pivots count from 1."""
    cdef SolveOptions* options = solving(job)
    cdef bint transposed_factors = options.method == PIVOTED and options.transposed
    cdef Stack system[3]
    if substitution_beats_blas(job, a.rows, x.columns) and not transposed_factors:
        system[0], system[1], system[2] = a, b, x
        job.kernels.substitute(job, system, pivots if options.method >= GENERAL else NULL, workspace)
        return
    if options.inverts:
        set_identity(job, x)
    else:
        job.kernels.copy_matrix(job, b, x)
    if options.method == TRIANGULAR:
        substitute(job, &a, options.lower, options.conjugate, options.unit_diagonal, &x)
    elif options.method == FACTORED or options.method == POSITIVE:
        if not options.lower:
            flip(&a)
        substitute(job, &a, True, not options.lower, False, &x)
        flip(&a)
        substitute(job, &a, False, options.lower, False, &x)
    else:
        if not transposed_factors:
            exchange_rows(job, &x, pivots, 1)
        substitute(job, &a, True, options.conjugate, not transposed_factors, &x)
        substitute(job, &a, False, options.conjugate, transposed_factors, &x)
        if transposed_factors:
            exchange_rows(job, &x, pivots, -1)


cdef int first_zero_pivot(Job* job, Stack* t) noexcept nogil:
    """Counted from 1, or 0 if there is none. NaN counts as zero."""
    cdef double complex pivot
    cdef Py_ssize_t j
    for j in range(t.rows):
        pivot = number_at(job, t, j, j)
        if not fabs(pivot.real) + fabs(pivot.imag) > 0:
            return j + 1
    return 0


cdef int read_pivots(Stack* given, Py_ssize_t matrix, int* pivots) noexcept nogil:
    """Returns the number of the first that is out of range, or 0."""
    cdef int j, row
    for j in range(given.rows):
        row = (<int*>given.data)[matrix * given.step + j * given.row_stride]
        if not j <= row < given.rows:
            return j + 1
        pivots[j] = row + 1
    return 0


cdef void substitute_and_scan(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    """Two items, which two threads can take."""
    cdef System* system = <System*>context
    cdef Job* job = system.job
    if start == 0:
        apply_inverse(job, system.a, system.pivots, system.b, system.x, workspace)
    if stop == 2 and job.check_finite:
        job.kernels.scan(job, &system.a, 1, NULL)
        job.kernels.scan(job, &system.b, 1, NULL)


cdef void lapack_substitute(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    """The room holds any pivots."""
    cdef SolveOptions* options = solving(job)
    cdef Py_ssize_t n = stacks[0].rows, i
    cdef int inputs = job.signature.inputs, info
    # With several right-hand sides, BLAS wants the other threads for itself.
    cdef double nanoseconds = 0.1 * n * n if job.check_finite and stacks[inputs].columns == 1 else 0
    cdef System system
    system.job, system.pivots = job, <int*>room_of(job, workspace)
    for i in range(count):
        system.a, system.b = matrix_at(job, &stacks[0], i), matrix_at(job, &stacks[inputs - 1], i)
        system.x = matrix_at(job, &stacks[inputs], i)
        if options.transposed:
            flip(&system.a)
        if options.method == PIVOTED:
            info = read_pivots(&stacks[1], i, system.pivots)
        else:
            info = 0 if options.unit_diagonal else first_zero_pivot(job, &system.a)
        if not (info and options.method == PIVOTED):
            spread(substitute_and_scan, &system, 2, nanoseconds, 1, workspace)
        if job.saw_nonfinite:
            return
        report(job, stacks, i, info)

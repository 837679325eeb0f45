"""Linear systems and inverses, one matrix at a time. Like SciPy, it makes use of structure that nobody named."""

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY

from allocdom._cpu.kernels cimport by_columns_at, by_rows, flip, matrix_at, report, room_of
from allocdom._cpu.lapack.cholesky cimport factor_in_panels
from allocdom._cpu.lapack.lu cimport factor_general
from allocdom._cpu.lapack.routines cimport (
    Flag, Scalar, Variants, declare, element_at, for_job, leading, real_at, scalar, set_number_at,
)
from allocdom._cpu.lapack.structure cimport (
    Band, band_of, bring_into_range, fill_in, is_hermitian, multiply_all, transpose_in_place,
)
from allocdom._cpu.lapack.substitution cimport apply_inverse, first_zero_pivot, set_identity
from allocdom._cpu.options.solve cimport (
    FULL, GENERAL, HERMITIAN, ILL_CONDITIONED, PIVOTED, POSITIVE, TRIANGULAR, SolveOptions, probe, probe_margin,
)

ctypedef void (*RealLacn2)(int*, void*, void*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*ComplexLacn2)(int*, void*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*Gbtrf)(int*, int*, int*, int*, void*, int*, int*, int*) noexcept nogil
ctypedef void (*Gbtrs)(Flag, int*, int*, int*, int*, void*, int*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Getri)(int*, void*, int*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Potri)(Flag, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Trtri)(Flag, Flag, int*, void*, int*, int*) noexcept nogil

cdef Variants GBTRF, GBTRS, GETRI, LACN2, POTRI, TRTRI
declare(&GBTRF, "gbtrf", "gbtrf")
declare(&GBTRS, "gbtrs", "gbtrs")
declare(&GETRI, "getri", "getri")
declare(&LACN2, "lacn2", "lacn2")
declare(&POTRI, "potri", "potri")
declare(&TRTRI, "trtri", "trtri")

cdef enum:
    STRUCTURE_PAYS_FROM = 48

# One system. It has a job of its own, because each matrix may get its own method.
cdef struct System:
    Job job
    SolveOptions options
    Stack matrix
    Stack factors  # by columns
    Band band
    bint banded
    double scale, norm
    int* pivots
    char* work
    void* workspace


cdef inline void* band_storage(System* system) noexcept nogil:
    """With a leading dimension that is longer by one, a full matrix is in LAPACK's band storage already."""
    return element_at(&system.job, &system.factors, -system.band.below - system.band.above, 0)


cdef void load_matrix(System* system) noexcept nogil:
    system.job.kernels.copy_matrix(&system.job, system.matrix, system.factors)
    if system.options.structure != FULL:
        fill_in(&system.job, system.factors, system.options.structure, system.options.lower)
    system.scale = bring_into_range(&system.job, system.factors, &system.norm)


cdef bint try_cholesky(System* system) noexcept nogil:
    """Only while the matrix is still there to be loaded again, if it turns out not to be positive definite."""
    if system.factors.data == system.matrix.data or not is_hermitian(&system.job, system.factors):
        return False
    if factor_in_panels(&system.job, &system.factors, True, system.workspace) == 0:
        return True
    load_matrix(system)
    return False


cdef int factor(System* system) noexcept nogil:
    """Chooses the method, if the caller left it open. Returns LAPACK's info."""
    cdef Job* job = &system.job
    cdef Stack* a = &system.factors
    cdef Band* band = &system.band
    cdef int n = a.rows, ld = leading(job, a) + 1, info
    band[0], system.banded = Band(n, n), False
    if system.options.method == POSITIVE:
        return factor_in_panels(job, a, system.options.lower, system.workspace)
    if system.options.method == GENERAL and n >= STRUCTURE_PAYS_FROM:
        band[0] = band_of(job, a[0])
        system.banded = 4 * (2 * band.below + band.above) < n and not inverts_in_place(job, n)
        if system.banded:
            (<Gbtrf>for_job(job, &GBTRF))(
                &n, &n, &band.below, &band.above, band_storage(system), &ld, system.pivots, &info
            )
        elif band.below == 0 or band.above == 0:
            system.options.method, system.options.lower = TRIANGULAR, band.above == 0
        elif n >= 4 * STRUCTURE_PAYS_FROM and try_cholesky(system):
            system.options.method, system.options.lower = POSITIVE, True
    if system.options.method == GENERAL and not system.banded:
        factor_general(job, a, system.pivots, system.workspace)
    return first_zero_pivot(job, a)


cdef void solve_banded(System* system, Stack x, Flag operation) noexcept nogil:
    """In x's place. LAPACK needs columns that are contiguous, so any others go through the work."""
    cdef Job* job = &system.job
    cdef int n = x.rows, ld = leading(job, &system.factors) + 1, one = 1, info, j
    cdef Stack column = x, packed
    column.columns = 1
    for j in range(x.columns):
        column.data = element_at(job, &x, 0, j)
        packed = column if x.row_stride == job.reals_per_element else by_columns_at(job, system.work, n, 1)
        job.kernels.copy_matrix(job, column, packed)
        (<Gbtrs>for_job(job, &GBTRS))(
            operation, &n, &system.band.below, &system.band.above, &one, band_storage(system), &ld, system.pivots,
            packed.data, &n, &info,
        )
        job.kernels.copy_matrix(job, packed, column)


cdef void solve_factored(System* system, Stack x) noexcept nogil:
    if not system.banded:
        apply_inverse(&system.job, system.factors, system.pivots, x, x, system.workspace)
        return
    if system.options.inverts:
        set_identity(&system.job, x)
    solve_banded(system, x, "N")


cdef void solve_adjoint(System* system, Stack x) noexcept nogil:
    """`solve_factored` for the matrix's conjugate transpose."""
    cdef SolveOptions kept = system.options
    cdef SolveOptions* options = &system.options
    cdef Stack turned = system.factors
    if system.banded:
        solve_banded(system, x, "C")
    elif options.method == POSITIVE:
        solve_factored(system, x)
    else:
        flip(&turned)
        options.method = PIVOTED if options.method == GENERAL else TRIANGULAR
        options.transposed, options.conjugate, options.lower = True, True, not options.lower
        apply_inverse(&system.job, turned, system.pivots, x, x, system.workspace)
        system.options = kept


cdef void invert_factors(System* system) noexcept nogil:
    cdef Job* job = &system.job
    cdef Stack* a = &system.factors
    cdef int n = a.rows, ld = leading(job, a), length = work_elements(job, n), one = 1, info, i
    cdef Flag triangle = "L" if system.options.lower else "U"
    if system.band.below == system.band.above == 0:
        for i in range(n):
            (<Trtri>for_job(job, &TRTRI))(triangle, "N", &one, element_at(job, a, i, i), &ld, &info)
    elif system.options.method == TRIANGULAR:
        (<Trtri>for_job(job, &TRTRI))(triangle, "N", &n, a.data, &ld, &info)
    elif system.options.method == POSITIVE:
        (<Potri>for_job(job, &POTRI))(triangle, &n, a.data, &ld, &info)
        fill_in(job, a[0], HERMITIAN, system.options.lower)
    else:
        (<Getri>for_job(job, &GETRI))(&n, a.data, &ld, system.pivots, system.work, &length, &info)


cdef inline double epsilon(Job* job) noexcept nogil:
    return DBL_EPSILON if job.double_precision else FLT_EPSILON


cdef bint probes_raise_doubt(System* system) noexcept nogil:
    """A solve with each costs far less than LAPACK's estimate."""
    cdef Job* job = &system.job
    cdef Py_ssize_t n = system.factors.rows, turn, i
    cdef Stack x = by_columns_at(job, system.work, n, 1)
    for turn in range(1 if job.double_precision else 2):  # The wide margin in double precision makes one enough.
        for i in range(n):
            set_number_at(job, &x, i, 0, system.norm * probe(2 * i + turn))
        solve_factored(system, x)
        if job.kernels.largest_line_sum(job, x) * probe_margin(job) * epsilon(job) > 1:
            return True
    return False


cdef double estimate_condition(System* system) noexcept nogil:
    """LAPACK's estimator asks for products with the inverse. Its own drivers, such as gecon, make them slowly."""
    cdef Job* job = &system.job
    cdef int n = system.factors.rows, request = 0
    cdef int state[3]
    cdef Stack x = by_columns_at(job, system.work, n, 1)
    cdef char* best = system.work + n * element_bytes(job)
    cdef int* signs = <int*>(best + n * element_bytes(job))
    cdef Scalar estimate = scalar(job, 0, 0)
    while True:
        if job.reals_per_element == 1:
            (<RealLacn2>for_job(job, &LACN2))(&n, best, x.data, signs, &estimate, &request, state)
        else:
            (<ComplexLacn2>for_job(job, &LACN2))(&n, best, x.data, &estimate, &request, state)
        if request == 0:
            return real_at(job, &estimate, 0)
        multiply_all(job, x, system.norm)  # Then the solution stays in range unless the condition leaves it.
        if request == 1:
            solve_factored(system, x)
        else:
            solve_adjoint(system, x)
        if job.kernels.largest_line_sum(job, x) == INFINITY:
            return INFINITY


cdef int solve_one(System* system, Stack a, Stack b, Stack x) noexcept nogil:
    cdef Job* job = &system.job
    cdef SolveOptions* options = &system.options
    cdef Py_ssize_t n = a.rows
    cdef double b_scale = 1, b_norm
    cdef bint ill
    if options.transposed and job.overwrites_first:
        transpose_in_place(job, a)
    elif options.transposed:
        flip(&a)
    if options.inverts and by_rows(&x, job.reals_per_element):  # Then it is the transpose that is inverted.
        flip(&a)
        flip(&x)
        options.lower = not options.lower
    if inverts_in_place(job, n):
        system.factors = x
    else:
        room = system.work + work_elements(job, n) * element_bytes(job)
        system.factors = a if job.overwrites_first else by_columns_at(job, room, n, n)
    system.matrix = a
    load_matrix(system)
    cdef int info = factor(system)
    if info:
        return info
    if not options.inverts:
        job.kernels.copy_matrix(job, b, x)
        b_scale = bring_into_range(job, x, &b_norm)
    if inverts_in_place(job, n):
        invert_factors(system)
    else:
        solve_factored(system, x)
    if options.inverts:
        ill = options.checks_condition and not system.norm * job.kernels.largest_line_sum(job, x) * epsilon(job) < 1
    else:
        ill = options.checks_condition and probes_raise_doubt(system) and estimate_condition(system) * epsilon(job) > 1
    multiply_all(job, x, system.scale / b_scale)
    return ILL_CONDITIONED if ill else 0


cdef void lapack_solve(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef int inputs = job.signature.inputs, slot
    cdef Stack current[3]
    cdef System system
    cdef Py_ssize_t i
    # Other threads write to the job's last fields, so those are not copied.
    system.job.kernels, system.job.options, system.job.check_finite = job.kernels, &system.options, False
    system.job.reals_per_element, system.job.double_precision = job.reals_per_element, job.double_precision
    system.job.overwrites_first, system.job.signature = job.overwrites_first, job.signature
    system.pivots, system.workspace = <int*>room_of(job, workspace), workspace
    system.work = <char*>system.pivots + pivot_bytes(stacks[0].rows)
    for i in range(count):
        for slot in range(inputs + 1):
            current[slot] = matrix_at(job, &stacks[slot], i)
            if job.check_finite and slot < inputs:
                job.kernels.scan(job, &current[slot], 1, NULL)
        if job.saw_nonfinite:
            return
        system.options = solving(job)[0]
        report(job, stacks, i, solve_one(&system, current[0], current[inputs - 1], current[inputs]))

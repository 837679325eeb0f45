"""The product kernel for large matrices. `load_lapack` comes first."""

from allocdom._core.base.threads cimport spread
from allocdom._cpu.kernels cimport as_stored, by_rows, flip, matrix_at
from allocdom._cpu.lapack.routines cimport (
    Flag, Scalar, Syrk, Variants, declare, for_job, leading, scalar, set_number_at,
)
from allocdom._cpu.options.matmul cimport MatmulOptions, arrange_product, factors_of, is_symmetric

ctypedef void (*Gemm)(Flag, Flag, int*, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*) noexcept nogil
ctypedef void (*Gemv)(Flag, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*) noexcept nogil

cdef Variants DOT, GEMM, GEMV, SYRK
declare(&DOT, "dot", "dotu")
declare(&GEMM, "gemm", "gemm")
declare(&GEMV, "gemv", "gemv")
declare(&SYRK, "syrk", "syrk")

ctypedef float (*Sdot)(int*, void*, int*, void*, int*) noexcept nogil
ctypedef double (*Ddot)(int*, void*, int*, void*, int*) noexcept nogil
ctypedef float complex (*Cdot)(int*, void*, int*, void*, int*) noexcept nogil
ctypedef double complex (*Zdot)(int*, void*, int*, void*, int*) noexcept nogil

cdef enum:
    BAND_ROWS = 32
    BAND_NUMBERS = 1 << 17  # so few that BLAS keeps its own threads out of it

cdef struct Application:
    Job* job
    Stack a, x, y
    Scalar* alpha
    Scalar* beta


cdef void mirror_lower(Job* job, Stack* c) noexcept nogil:
    """Fills the upper triangle of a matrix stored by rows from the lower, a band at a time."""
    cdef Stack pair[2]
    cdef Py_ssize_t size = 4 << job.double_precision, half = c.rows // 2
    cdef Stack rest = c[0]
    if half == 0:
        return
    pair[0] = Stack(
        <char*>c.data + half * c.row_stride * size, half, c.rows - half, job.reals_per_element, c.row_stride, 0
    )
    pair[1] = Stack(
        <char*>c.data + half * job.reals_per_element * size, half, c.rows - half, c.row_stride, job.reals_per_element, 0
    )
    job.kernels.pack(job, pair, 1, NULL)
    rest.rows = half
    mirror_lower(job, &rest)
    rest.rows, rest.data = c.rows - half, <char*>c.data + half * (c.row_stride + job.reals_per_element) * size
    mirror_lower(job, &rest)


cdef double complex dot(Job* job, int length, void* x, int x_step, void* y, int y_step) noexcept nogil:
    cdef void* routine = for_job(job, &DOT)
    if job.reals_per_element == 1 and job.double_precision:
        return (<Ddot>routine)(&length, x, &x_step, y, &y_step)
    if job.reals_per_element == 1:
        return (<Sdot>routine)(&length, x, &x_step, y, &y_step)
    if job.double_precision:
        return (<Zdot>routine)(&length, x, &x_step, y, &y_step)
    return (<Cdot>routine)(&length, x, &x_step, y, &y_step)


cdef void apply_matrix(Application* work, Stack a, Stack y) noexcept nogil:
    cdef Job* job = work.job
    cdef MatmulOptions* options = factors_of(job)
    cdef int reals = job.reals_per_element
    cdef Stack stored = as_stored(&a, reals)
    cdef int m = stored.columns, n = stored.rows, lda = leading(job, &a)
    cdef int x_step = max(work.x.row_stride // reals, 1), y_step = max(y.row_stride // reals, 1)
    if a.rows == 1 and options.alpha[0] == 1 and options.alpha[1] == options.beta[0] == options.beta[1] == 0:
        set_number_at(job, &y, 0, 0, dot(job, a.columns, a.data, max(a.column_stride // reals, 1), work.x.data, x_step))
    else:
        (<Gemv>for_job(job, &GEMV))(
            "T" if by_rows(&a, reals) else "N", &m, &n, work.alpha, a.data, &lda, work.x.data, &x_step, work.beta,
            y.data, &y_step,
        )


cdef void apply_bands(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Application* work = <Application*>context
    cdef Stack a = work.a, y = work.y
    cdef Py_ssize_t size = 4 << work.job.double_precision, most = BAND_NUMBERS // a.columns // BAND_ROWS * BAND_ROWS
    while start < stop:
        a.rows = min(most, stop - start)
        a.data = <char*>work.a.data + start * a.row_stride * size
        y.data = <char*>work.y.data + start * y.row_stride * size
        apply_matrix(work, a, y)
        start += a.rows


cdef void matrix_times_vector(Application work, void* workspace) noexcept nogil:
    """Our threads pay at far smaller sizes than those at which BLAS starts its own."""
    cdef double nanoseconds = 0.025 * work.a.columns * (4 << work.job.double_precision)
    if work.job.reals_per_element == 1 and by_rows(&work.a, 1) and work.a.columns * BAND_ROWS <= BAND_NUMBERS:
        spread(apply_bands, &work, work.a.rows, nanoseconds, BAND_ROWS, workspace)
    else:
        apply_matrix(&work, work.a, work.y)


cdef void multiply(Job* job, Stack a, Stack b, Stack c, bint symmetric, void* workspace) noexcept nogil:
    cdef Scalar alpha = scalar(job, factors_of(job).alpha[0], factors_of(job).alpha[1])
    cdef Scalar beta = scalar(job, factors_of(job).beta[0], factors_of(job).beta[1])
    cdef int m = c.rows, n = c.columns, k = a.columns
    cdef int lda = leading(job, &a), ldb = leading(job, &b), ldc = leading(job, &c)
    cdef Flag a_flag = "N" if by_rows(&a, job.reals_per_element) else "T"
    cdef Flag b_flag = "N" if by_rows(&b, job.reals_per_element) else "T"
    if n == 1:
        matrix_times_vector(Application(job, a, b, c, &alpha, &beta), workspace)
    elif m == 1:
        flip(&a)
        flip(&b)
        flip(&c)
        matrix_times_vector(Application(job, b, a, c, &alpha, &beta), workspace)
    elif symmetric:
        (<Syrk>for_job(job, &SYRK))("U", b_flag, &n, &k, &alpha, a.data, &lda, &beta, c.data, &ldc)
        mirror_lower(job, &c)
    else:
        (<Gemm>for_job(job, &GEMM))(b_flag, a_flag, &n, &m, &k, &alpha, b.data, &ldb, a.data, &lda, &beta, c.data, &ldc)


cdef void blas_matmul(Job* job, Stack* given, Py_ssize_t count, void* workspace) noexcept nogil:
    """given[2] = alpha * given[0] @ given[1] + beta * given[2]."""
    cdef Py_ssize_t i
    cdef Stack stacks[3]
    arrange_product(stacks, given, not by_rows(&given[2], job.reals_per_element))
    for i in range(count):
        a, b, c = matrix_at(job, &stacks[0], i), matrix_at(job, &stacks[1], i), matrix_at(job, &stacks[2], i)
        multiply(job, a, b, c, is_symmetric(job, stacks), workspace)

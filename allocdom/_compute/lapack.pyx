"""Kernels for large matrices, which call SciPy's BLAS and LAPACK.

Those are column-major, and a matrix stored by rows is its own transpose to them: so triangles are flipped and
operands swapped, and nothing is transposed.
"""

import importlib

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport isfinite

from allocdom._compute.kernels cimport as_stored, by_rows, flip, matrix_at

cdef Routines routines[4]
cdef Sdot sdot = NULL
cdef Ddot ddot = NULL


cdef void* pointer_to(dict table, str name) except NULL:
    capsule = table[name]
    cdef const char* signature = PyCapsule_GetName(capsule)
    if b"(int *" not in <bytes>signature and b", int *" not in <bytes>signature:
        raise ImportError(f"allocdom needs a SciPy whose {name} takes 32-bit integers, not {signature.decode()}")
    return PyCapsule_GetPointer(capsule, signature)


cdef int load_lapack() except -1:
    global sdot, ddot
    cdef int i
    if ddot:
        return 0
    table = {
        **importlib.import_module("scipy.linalg.cython_blas").__pyx_capi__,
        **importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__,
    }
    for i, prefix in enumerate("sdcz"):
        routines[i] = Routines(
            potrf=<Potrf>pointer_to(table, f"{prefix}potrf"),
            gemm=<Gemm>pointer_to(table, f"{prefix}gemm"),
            gemv=<Gemv>pointer_to(table, f"{prefix}gemv"),
            syrk=<Syrk>pointer_to(table, f"{prefix}syrk"),
            herk=<Syrk>pointer_to(table, f"{prefix}syrk" if prefix in "sd" else f"{prefix}herk"),
            trsm=<Trsm>pointer_to(table, f"{prefix}trsm"),
            trsv=<Trsv>pointer_to(table, f"{prefix}trsv"),
            getrf=<Getrf>pointer_to(table, f"{prefix}getrf"),
            getrs=<Getrs>pointer_to(table, f"{prefix}getrs"),
            getri=<Getri>pointer_to(table, f"{prefix}getri"),
            gecon=<Estimator>pointer_to(table, f"{prefix}gecon"),
            pocon=<Estimator>pointer_to(table, f"{prefix}pocon"),
            lange=pointer_to(table, f"{prefix}lange"),
            lanhe=pointer_to(table, f"{prefix}lansy" if prefix in "sd" else f"{prefix}lanhe"),
        )
    sdot = <Sdot>pointer_to(table, "sdot")
    ddot = <Ddot>pointer_to(table, "ddot")
    return 0


cdef Routines* routines_for(Job* job) noexcept nogil:
    return &routines[2 * (job.parts - 1) + job.double_precision]


cdef void mirror_lower(Job* job, Stack* c) noexcept nogil:
    """Fills the upper triangle of a matrix stored by rows from the lower, a band at a time."""
    cdef Stack pair[2]
    cdef Py_ssize_t size = 4 << job.double_precision, half = c.rows // 2
    cdef Stack rest = c[0]
    if half == 0:
        return
    pair[0] = Stack(<char*>c.data + half * c.row_stride * size, half, c.rows - half, job.parts, c.row_stride, 0)
    pair[1] = Stack(<char*>c.data + half * job.parts * size, half, c.rows - half, c.row_stride, job.parts, 0)
    job.kernels.pack(job, pair, 1, NULL)
    rest.rows = half
    mirror_lower(job, &rest)
    rest.rows, rest.data = c.rows - half, <char*>c.data + half * (c.row_stride + job.parts) * size
    mirror_lower(job, &rest)


cdef void matrix_times_vector(Job* job, Stack a, Stack x, Stack y, Scalar* alpha, Scalar* beta) noexcept nogil:
    cdef Stack stored = as_stored(&a, job.parts)
    cdef int m = stored.columns, n = stored.rows, lda = leading(job, &a), depth = a.columns
    cdef int x_step = max(x.row_stride // job.parts, 1), y_step = max(y.row_stride // job.parts, 1)
    cdef int a_step = max(a.column_stride, 1)
    if a.rows == 1 and job.parts == 1 and job.beta[0] == 0:
        if job.double_precision:
            (<double*>y.data)[0] = alpha.double_[0] * ddot(&depth, a.data, &a_step, x.data, &x_step)
        else:
            (<float*>y.data)[0] = alpha.single[0] * sdot(&depth, a.data, &a_step, x.data, &x_step)
    else:
        routines_for(job).gemv(
            "T" if by_rows(&a, job.parts) else "N", &m, &n, alpha, a.data, &lda, x.data, &x_step, beta, y.data, &y_step
        )


cdef void multiply(Job* job, Stack a, Stack b, Stack c) noexcept nogil:
    cdef Scalar alpha = scalar(job, job.alpha[0], job.alpha[1]), beta = scalar(job, job.beta[0], job.beta[1])
    cdef int m = c.rows, n = c.columns, k = a.columns
    cdef int lda = leading(job, &a), ldb = leading(job, &b), ldc = leading(job, &c)
    cdef Flag a_flag = "N" if by_rows(&a, job.parts) else "T"
    cdef Flag b_flag = "N" if by_rows(&b, job.parts) else "T"
    if n == 1:
        matrix_times_vector(job, a, b, c, &alpha, &beta)
    elif m == 1:
        flip(&a)
        flip(&b)
        flip(&c)
        matrix_times_vector(job, b, a, c, &alpha, &beta)
    elif (
        a.data == b.data and m == n and a.row_stride == b.column_stride and a.column_stride == b.row_stride
        and job.beta[0] == job.beta[1] == 0
    ):
        routines_for(job).syrk("U", b_flag, &n, &k, &alpha, a.data, &lda, &beta, c.data, &ldc)
        mirror_lower(job, &c)
    else:
        routines_for(job).gemm(b_flag, a_flag, &n, &m, &k, &alpha, b.data, &ldb, a.data, &lda, &beta, c.data, &ldc)


cdef void blas_matmul(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    """stacks[2], stored by rows, = alpha * stacks[0] @ stacks[1] + beta * stacks[2]."""
    cdef Py_ssize_t i
    for i in range(count):
        multiply(job, matrix_at(job, &stacks[0], i), matrix_at(job, &stacks[1], i), matrix_at(job, &stacks[2], i))


cdef inline Stack block_of(Job* job, Stack* a, int row, int column, int size) noexcept nogil:
    cdef Stack block = a[0]
    block.data = <char*>a.data + ((row * a.row_stride + column * a.column_stride) << (2 + job.double_precision))
    block.rows = block.columns = size
    return block


cdef int factor_diagonal(Job* job, Stack* a, Flag triangle, void* workspace) noexcept nogil:
    cdef int n = a.rows, ld = leading(job, a), code = 0, j
    cdef Stack stacks[3]
    cdef Job own = job[0]
    if job.parts == 1:
        own.check_finite = False
        stacks[0] = stacks[1] = a[0]
        stacks[2] = Stack(&code, 1, 1, 1, 1, 0)
        job.kernels.cholesky_blocked(&own, stacks, 1, workspace)
        return code
    routines_for(job).potrf(triangle, &n, a.data, &ld, &code)
    # potrf can carry NaN through and report success. Any NaN reaches the diagonal.
    for j in range(code - 1 if code > 0 else n):
        if not isfinite(real_at(job, a.data, j * (a.row_stride + a.column_stride))):
            return j + 1
    return code


cdef int factor_in_panels(Job* job, Stack* a, void* workspace) noexcept nogil:
    """Right-looking over BLAS. One potrf is slower: it spends long on the diagonal blocks, and on waking threads."""
    cdef bint upper = job.lower == by_rows(a, job.parts)  # to LAPACK
    cdef Flag triangle = "U" if upper else "L"
    cdef Scalar one = scalar(job, 1, 0), minus_one = scalar(job, -1, 0)
    cdef int ld = leading(job, a), done = 0, width, rest, code
    cdef int widest = 128 if job.parts == 1 else 32 if a.rows <= 256 else 64
    cdef Stack diagonal, panel, trailing
    while done < a.rows:
        width = min(widest, a.rows - done)
        rest = a.rows - done - width
        diagonal = block_of(job, a, done, done, width)
        code = factor_diagonal(job, &diagonal, triangle, workspace)
        if code or rest == 0:
            return done + code if code else 0
        panel = block_of(job, a, done + width * job.lower, done + width * (not job.lower), 0)
        done += width
        trailing = block_of(job, a, done, done, rest)
        if upper:
            routines_for(job).trsm("L", "U", "C", "N", &width, &rest, &one, diagonal.data, &ld, panel.data, &ld)
        else:
            routines_for(job).trsm("R", "L", "C", "N", &rest, &width, &one, diagonal.data, &ld, panel.data, &ld)
        routines_for(job).herk(
            triangle, "C" if upper else "N", &rest, &width, &minus_one, panel.data, &ld, &one, trailing.data, &ld
        )
    return 0


cdef void lapack_cholesky(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Stack pair[2]
    cdef Py_ssize_t i
    for i in range(count):
        pair[0], pair[1] = matrix_at(job, &stacks[0], i), matrix_at(job, &stacks[1], i)
        job.kernels.copy_triangle(job, pair, 1, NULL)
        if job.saw_nonfinite:
            return
        job.kernels.report(job, &stacks[1], &stacks[2], i, factor_in_panels(job, &pair[1], workspace))

"""The Cholesky kernel for large matrices. `load_lapack` comes first."""

from allocdom._cpu.kernels cimport by_rows, matrix_at, report
from allocdom._cpu.lapack.routines cimport Flag, Scalar, leading, Variants, declare, for_job, Syrk, Trsm, scalar
from allocdom._cpu.options.cholesky cimport CholeskyOptions

cdef Variants HERK, TRSM
declare(&HERK, "syrk", "herk")
declare(&TRSM, "trsm", "trsm")


cdef inline Stack block_of(Job* job, Stack* a, int row, int column, int size) noexcept nogil:
    cdef Stack block = a[0]
    block.data = <char*>a.data + ((row * a.row_stride + column * a.column_stride) << (2 + job.double_precision))
    block.rows = block.columns = size
    return block


cdef int factor_in_panels(Job* job, Stack* a, bint lower, void* workspace) noexcept nogil:
    """Right-looking over BLAS. One potrf is slower: it spends long on the diagonal blocks, and on waking threads."""
    cdef bint upper = lower == by_rows(a, job.reals_per_element)  # to LAPACK
    cdef Flag triangle = "U" if upper else "L"
    cdef Scalar one = scalar(job, 1, 0), minus_one = scalar(job, -1, 0)
    cdef int ld = leading(job, a), done = 0, width, rest, info
    cdef int widest = 128 if job.reals_per_element == 1 else 64
    cdef Stack diagonal, panel, trailing
    while done < a.rows:
        width = min(widest, a.rows - done)
        rest = a.rows - done - width
        diagonal = block_of(job, a, done, done, width)
        info = job.kernels.factor_cholesky(job, &diagonal, &diagonal, lower, workspace)
        if info or rest == 0:
            return done + info if info else 0
        panel = block_of(job, a, done + width * lower, done + width * (not lower), 0)
        done += width
        trailing = block_of(job, a, done, done, rest)
        if upper:
            (<Trsm>for_job(job, &TRSM))("L", "U", "C", "N", &width, &rest, &one, diagonal.data, &ld, panel.data, &ld)
        else:
            (<Trsm>for_job(job, &TRSM))("R", "L", "C", "N", &rest, &width, &one, diagonal.data, &ld, panel.data, &ld)
        (<Syrk>for_job(job, &HERK))(
            triangle, "C" if upper else "N", &rest, &width, &minus_one, panel.data, &ld, &one, trailing.data, &ld
        )
    return 0


cdef void lapack_cholesky(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef bint lower = (<CholeskyOptions*>job.options).lower
    cdef Stack factor
    cdef Py_ssize_t i
    for i in range(count):
        factor = matrix_at(job, &stacks[1], i)
        job.kernels.copy_triangle(job, matrix_at(job, &stacks[0], i), factor, lower)
        if job.saw_nonfinite:
            return
        report(job, stacks, i, factor_in_panels(job, &factor, lower, workspace))

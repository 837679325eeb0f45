"""The Cholesky kernel for large matrices. `load_lapack` comes first."""

from allocdom._cpu.kernels cimport by_rows, matrix_at
from allocdom._cpu.lapack.routines cimport Flag, Scalar, leading, routines_for, scalar


cdef inline Stack block_of(Job* job, Stack* a, int row, int column, int size) noexcept nogil:
    cdef Stack block = a[0]
    block.data = <char*>a.data + ((row * a.row_stride + column * a.column_stride) << (2 + job.double_precision))
    block.rows = block.columns = size
    return block


cdef int factor_diagonal(Job* job, Stack* a, void* workspace) noexcept nogil:
    cdef int info = 0
    cdef Stack stacks[3]
    cdef Job own = job[0]
    own.check_finite = False
    stacks[0] = stacks[1] = a[0]
    stacks[2] = Stack(&info, 1, 1, 1, 1, 0)
    job.kernels.cholesky_blocked(&own, stacks, 1, workspace)
    return info


cdef int factor_in_panels(Job* job, Stack* a, void* workspace) noexcept nogil:
    """Right-looking over BLAS. One potrf is slower: it spends long on the diagonal blocks, and on waking threads."""
    cdef bint upper = job.lower == by_rows(a, job.reals_per_element)  # to LAPACK
    cdef Flag triangle = "U" if upper else "L"
    cdef Scalar one = scalar(job, 1, 0), minus_one = scalar(job, -1, 0)
    cdef int ld = leading(job, a), done = 0, width, rest, info
    cdef int widest = 128 if job.reals_per_element == 1 else 64
    cdef Stack diagonal, panel, trailing
    while done < a.rows:
        width = min(widest, a.rows - done)
        rest = a.rows - done - width
        diagonal = block_of(job, a, done, done, width)
        info = factor_diagonal(job, &diagonal, workspace)
        if info or rest == 0:
            return done + info if info else 0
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

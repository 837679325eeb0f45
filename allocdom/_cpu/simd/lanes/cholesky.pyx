"""Cholesky across a batch, in place."""

from allocdom._cpu.options.cholesky cimport CholeskyOptions

include "lanes.pxi"
include "cholesky_columns.pxi"


cdef inline void factor(number* unused, Job* job, Group* groups, int count) noexcept nogil:
    # The transpose of an upper factor is the lower factor of the transposed matrix.
    cdef Lanes a = groups.operands[0] if (<CholeskyOptions*>job.options).lower else transposed(groups.operands[0])
    cdef index n = a.rows, j
    cdef int g
    for j in range(n):
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), j, n)
        prefetch_part(groups, 1, 0, count, sizeof(number) // sizeof(vec), j, n)
        for g in range(count):
            groups[g].info = factor_column(<number*>groups[g].operands[0].data, n, a.row, a.column, j, groups[g].info)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        factor(<vec*>NULL, job, groups, count)
    else:
        factor(<cvec*>NULL, job, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

"""Cholesky across a batch, in place."""

from allocdom._cpu.options.cholesky cimport CholeskyOptions

include "lanes.pxi"
include "cholesky_columns.pxi"


cdef inline void factor_in_groups(
    number* unused, Group* groups, int count, index n, index row, index column, index j
) noexcept nogil:
    """Column j, if there is one, in each group by turns: one's square root then overlaps another's products."""
    cdef int g
    if j < n:
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), j, n)
        prefetch_part(groups, 1, 0, count, sizeof(number) // sizeof(vec), j, n)
        for g in range(count):
            groups[g].info = factor_column(<number*>groups[g].operands[0].data, n, row, column, j, groups[g].info)


cdef inline void factor_unrolled(Group* groups, int count, index n, index row, index column) noexcept nogil:
    """With the last three constant, no loop is left but that over the groups."""
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 0)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 1)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 2)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 3)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 4)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 5)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 6)
    factor_in_groups(<vec*>NULL, groups, count, n, row, column, 7)


cdef inline void factor_of_order(Group* groups, int count, index n, bint by_rows) noexcept nogil:
    if by_rows:
        factor_unrolled(groups, count, n, n, 1)
    else:
        factor_unrolled(groups, count, n, 1, n)


cdef void factor_small(Group* groups, int count, index n, bint by_rows) noexcept nogil:
    """For real matrices of order 2 to 8, whose loops would cost more than their arithmetic."""
    if n == 2:
        factor_of_order(groups, count, 2, by_rows)
    elif n == 3:
        factor_of_order(groups, count, 3, by_rows)
    elif n == 4:
        factor_of_order(groups, count, 4, by_rows)
    elif n == 5:
        factor_of_order(groups, count, 5, by_rows)
    elif n == 6:
        factor_of_order(groups, count, 6, by_rows)
    elif n == 7:
        factor_of_order(groups, count, 7, by_rows)
    else:
        factor_of_order(groups, count, 8, by_rows)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    # The transpose of an upper factor is the lower factor of the transposed matrix.
    cdef Lanes a = groups.operands[0] if (<CholeskyOptions*>job.options).lower else transposed(groups.operands[0])
    cdef index j
    if job.reals_per_element == 2:
        for j in range(a.rows):
            factor_in_groups(<cvec*>NULL, groups, count, a.rows, a.row, a.column, j)
    elif 2 <= a.rows <= 8:
        factor_small(groups, count, a.rows, a.column == 1)
    else:
        for j in range(a.rows):
            factor_in_groups(<vec*>NULL, groups, count, a.rows, a.row, a.column, j)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

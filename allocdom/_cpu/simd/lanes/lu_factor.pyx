"""LU factorization across a batch, in place, with LAPACK's pivots."""

include "lanes.pxi"
include "lu.pxi"


cdef inline void factor(number* unused, Group* groups, int count) noexcept nogil:
    cdef Lanes form = groups.operands[0]
    cdef index steps = min(form.rows, form.columns), j
    cdef number* a
    cdef vec pivot
    cdef int g
    for j in range(steps):
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), j, steps)
        for g in range(count):
            a = <number*>groups[g].operands[0].data
            (<vec*>groups[g].operands[2].data)[j] = pivot = eliminate_column(a, form, j)
            take_step(a, form, j, 0, j, pivot, a, 0)
    for g in range(count):
        a = <number*>groups[g].operands[0].data
        for j in range(steps - 1, -1, -1):  # An exact zero gets a warning.
            pivot = magnitude(a[j * (form.row + form.column)])
            groups[g].info = if_equal(pivot, splat(0), splat(<real>(-1 - j)), groups[g].info)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        factor(<vec*>NULL, groups, count)
    else:
        factor(<cvec*>NULL, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

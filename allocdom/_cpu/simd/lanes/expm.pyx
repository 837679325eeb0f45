"""The matrix exponential across a batch, for orders below 16, whose lines the driver does not pad."""

include "lanes.pxi"
include "householder.pxi"  # for plus_product

cdef enum:
    PROBLEMS = WIDTH

# The exponential of a transpose is the transposed exponential, so columns may pass for rows.
cdef struct Shape:
    index n, stride
    int reals

include "../exponential.pxi"


cdef inline vec get_real(vec* row, index j) noexcept nogil:
    return row[j]


cdef inline void put_real(vec* row, index j, vec value) noexcept nogil:
    row[j] = value


cdef inline vec row_total(vec partial_sums) noexcept nogil:
    return partial_sums


cdef inline void multiply_tile(
    number* c, number* a, number* b, index n, bint add, int rows, int columns
) noexcept nogil:
    cdef number sums[4][2]
    cdef index k
    cdef int i, j
    for i in range(rows):
        for j in range(columns):
            if add:
                sums[i][j] = c[i * n + j]
            else:
                set_real(&sums[i][j], splat(0))
    for k in range(n):
        for i in range(rows):
            for j in range(columns):
                sums[i][j] = plus_product(sums[i][j], a[i * n + k], b[k * n + j], False)
    for i in range(rows):
        for j in range(columns):
            c[i * n + j] = sums[i][j]


cdef inline void multiply_rows(number* c, number* a, number* b, index n, bint add, int rows) noexcept nogil:
    cdef index j
    for j in range(n // 2):
        multiply_tile(c + 2 * j, a, b + 2 * j, n, add, rows, 2)
    if n & 1:
        multiply_tile(c + n - 1, a, b + n - 1, n, add, rows, 1)


cdef inline void multiply_tiles(number* c, number* a, number* b, index n, bint add) noexcept nogil:
    cdef int most = 4 if number is vec else 2
    cdef index left = n
    while left >= most:
        multiply_rows(c, a, b, n, add, most)
        c, a, left = c + most * n, a + most * n, left - most
    if number is vec and left == 3:
        multiply_rows(c, a, b, n, add, 3)
    elif number is vec and left == 2:
        multiply_rows(c, a, b, n, add, 2)
    elif left:
        multiply_rows(c, a, b, n, add, 1)


cdef void multiply_any(vec* c, vec* a, vec* b, index n, int reals, bint add) noexcept nogil:
    if reals == 1:
        multiply_tiles(c, a, b, n, add)
    else:
        multiply_tiles(<cvec*>c, <cvec*>a, <cvec*>b, n, add)


cdef inline void multiply(Shape shape, vec* c, vec* a, vec* b, bint add) noexcept nogil:
    """c = a @ b, or c += a @ b."""
    if shape.reals == 1 and shape.n in (2, 3):
        multiply_tiles(c, a, b, shape.n, add)
    else:
        multiply_any(c, a, b, shape.n, shape.reals, add)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    cdef index n = groups.operands[0].rows
    cdef int reals = job.reals_per_element, g
    cdef vec* a
    for g in range(count):
        a = <vec*>groups[g].operands[0].data
        prefetch_part(&groups[g], 0, count, 1, reals, 0, 1)
        if reals == 1 and n == 2:  # With the order as a constant, the loops unroll.
            a = exponentiate(Shape(2, 2, 1), a, groups[g].scratch)
        elif reals == 1 and n == 3:
            a = exponentiate(Shape(3, 3, 1), a, groups[g].scratch)
        elif reals == 1 and n == 4:
            a = exponentiate(Shape(4, 4, 1), a, groups[g].scratch)
        else:
            a = exponentiate(Shape(n, n * reals, reals), a, groups[g].scratch)
        groups[g].operands[1].data = a


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)

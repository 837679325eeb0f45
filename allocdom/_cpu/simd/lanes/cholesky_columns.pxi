# One step of Cholesky's method across a batch.

cdef inline void eliminate_rows(
    number* rows, number* pivot_row, index row, index column, index done, vec inverse, int count
) noexcept nogil:
    cdef number sums[4]
    cdef number shared
    cdef index k
    cdef int r
    for r in range(count):
        sums[r] = rows[r * row + done * column]
    for k in range(done):
        shared = pivot_row[k * column]
        for r in range(count):
            sums[r] = less_product(sums[r], rows[r * row + k * column], shared, True)
    for r in range(count):
        rows[r * row + done * column] = scaled(sums[r], inverse)


cdef inline vec factor_column(number* a, index n, index row, index column, index j, vec info) noexcept nogil:
    """Column j of the lower factor, with zeros in row j. Gives lanes that fail here first the info j + 1."""
    cdef number* pivot_row = a + j * row
    cdef number diagonal = pivot_row[j * column]
    cdef vec zero = splat(0), failed = splat(<real>(j + 1))
    cdef index i = j + 1, k
    for k in range(j):
        diagonal = less_product(diagonal, pivot_row[k * column], pivot_row[k * column], True)
    cdef vec pivot = real_part(diagonal), root = vec_sqrt(pivot), inverse = splat(1) / root
    set_real(&pivot_row[j * column], root)
    while i + 4 <= n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 4)
        i += 4
    if i + 2 <= n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 2)
        i += 2
    if i < n:
        eliminate_rows(a + i * row, pivot_row, row, column, j, inverse, 1)
    for i in range(j + 1, n):
        set_real(&pivot_row[i * column], zero)
    return if_less(zero, info, info, if_less(zero, pivot, if_less(pivot, splat(<real>INFINITY), zero, failed), failed))

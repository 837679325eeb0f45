# The last steps, from singular vectors as the columns of u and v, where a = u @ diag(s) @ v^T.

cdef inline void fix_signs(number* unused, Lanes u, Lanes v) noexcept nogil:
    """Zeros become positive too, as their signs would show how long the other lanes took."""
    cdef number turn
    cdef number* element
    cdef index i, j
    for j in range(u.columns):
        turn = conjugated(fix_sign(<number*>u.data + j * u.column, u.row, u.rows), True)
        for i in range(v.rows if j < v.columns else 0):
            element = <number*>v.data + i * v.row + j * v.column
            element[0] = product(element[0], turn)
    for i in range(span_of(v) * (sizeof(number) // sizeof(vec))):
        (<vec*>v.data)[i] += splat(0)


cdef inline void multiply_some(
    number* x, number* y, index depth, bint conjugate_y, Lanes c, index i, index first, int count
) noexcept nogil:
    cdef number sums[4]
    cdef index j
    cdef int k
    for k in range(count):
        set_real(&sums[k], splat(0))
    for j in range(depth):
        for k in range(count):
            sums[k] = plus_product(sums[k], x[j * c.rows + i], y[j * c.columns + first + k], conjugate_y)
    for k in range(count):
        (<number*>c.data)[i * c.row + (first + k) * c.column] = sums[k]


cdef inline void multiply_row(
    number* x, number* y, index depth, bint conjugate_y, Lanes c, index i, index length
) noexcept nogil:
    """The first `length` elements of row i of c = x @ y^T. Both factors are packed by columns."""
    cdef index j = 0
    while j + 4 <= length:
        multiply_some(x, y, depth, conjugate_y, c, i, j, 4)
        j += 4
    while j < length:
        multiply_some(x, y, depth, conjugate_y, c, i, j, 1)
        j += 1


cdef inline void store_polar(
    Group* group, bint left, number* u, vec* s, number* v, index m, index n, Scale scale
) noexcept nogil:
    """The factors are u @ v^T, and u @ s @ u^H or the transpose of v @ s @ v^H. u and v are packed by columns."""
    cdef Lanes unitary = group.operands[1], positive = group.operands[2] if left else transposed(group.operands[2])
    cdef index depth = min(m, n), size = m if left else n, i, j
    cdef number* vectors = u if left else v
    cdef number* weighted = <number*>group.operands[0].data
    cdef number* below
    unitary.rows, unitary.columns, positive.rows, positive.columns = m, n, size, size  # The caller's may be constants.
    for i in range(m):
        multiply_row(u, v, depth, False, unitary, i, n)
    for j in range(depth):
        for i in range(size):
            weighted[j * size + i] = scaled(vectors[j * size + i], s[j])
    for i in range(size):
        multiply_row(weighted, vectors, depth, True, positive, i, i + 1)
        for j in range(i + 1):
            below = <number*>positive.data + i * positive.row + j * positive.column
            below[0] = scale_back(below[0], scale)
            (<number*>positive.data)[j * positive.row + i * positive.column] = conjugated(below[0], True)
        set_real(below, real_part(below[0]))

# The generalized Hermitian eigenproblem across a batch, by way of a standard one and the Cholesky factor L of b.

cdef void apply_triangle(number* t, Lanes form, bint lower, bint conjugate, bint inverse, Lanes target) noexcept nogil:
    """Multiplies the target from the left by a triangle with a real diagonal, or by its inverse."""
    cdef number* x = <number*>target.data
    cdef number* column
    cdef number total
    cdef vec factor
    cdef index n = form.rows, step, i, j, k
    if not lower:  # Read backwards, an upper triangle is a lower one.
        t, x = t + (n - 1) * (form.row + form.column), x + (n - 1) * target.row
        form.row, form.column, target.row = -form.row, -form.column, -target.row
    for step in range(n):
        i = step if inverse else n - 1 - step
        factor = real_part(t[i * (form.row + form.column)])
        factor = splat(1) / factor if inverse else -factor
        for j in range(target.columns):
            column = x + j * target.column
            total = column[i * target.row] if inverse else scaled(column[i * target.row], factor)
            for k in range(i):
                total = less_product(total, column[k * target.row], t[i * form.row + k * form.column], conjugate)
            column[i * target.row] = scaled(total, factor if inverse else splat(-1))


cdef vec reduce_to_standard(number* unused, Lanes a, Lanes b, int problem_type) noexcept nogil:
    """From their lower triangles, b becomes L, and a becomes L^-1 a L^-H or L^H a L. Returns Cholesky's info."""
    cdef number* elements = <number*>a.data
    cdef number* factor = <number*>b.data
    cdef vec info = splat(0)
    cdef bint first_type = problem_type == 1
    cdef index i, j
    for j in range(a.rows):
        info = factor_column(factor, b.rows, b.row, b.column, j, info)
        set_real(&elements[j * (a.row + a.column)], real_part(elements[j * (a.row + a.column)]))
        for i in range(j):
            elements[i * a.row + j * a.column] = conjugated(elements[j * a.row + i * a.column], True)
    if not first_type:
        b = transposed(b)
    apply_triangle(factor, b, first_type, not first_type, first_type, a)
    apply_triangle(factor, b, first_type, first_type, first_type, transposed(a))
    return info


cdef inline void restore_vectors(number* factor, Lanes b, int problem_type, Lanes vectors) noexcept nogil:
    if problem_type == 3:
        apply_triangle(factor, b, True, False, False, vectors)
    else:
        apply_triangle(factor, transposed(b), False, True, True, vectors)

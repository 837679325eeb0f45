# Gaussian elimination and substitution across a batch. Each lane picks its own pivots.
#
# `eliminate_column` exchanges rows only from its own column on. So the multipliers stay where they were made,
# and a right-hand side takes each step's exchange and elimination in turn.

cdef inline number where_equal(vec a, vec b, number yes, number no) noexcept nogil:
    if number is vec:
        return if_equal(a, b, yes, no)
    else:
        return cvec(if_equal(a, b, yes.re, no.re), if_equal(a, b, yes.im, no.im))


cdef inline void step_block(
    number* x, index row, index column, index n, vec distance, number* multipliers, index step, int columns
) noexcept nogil:
    cdef number first[4]
    cdef number chosen[4]
    cdef number value
    cdef vec place = splat(0)
    cdef index i
    cdef int c
    for c in range(columns):
        first[c] = chosen[c] = x[c * column]
    for i in range(1, n):
        place += splat(1)
        for c in range(columns):
            chosen[c] = where_equal(place, distance, x[i * row + c * column], chosen[c])
    place = splat(0)
    for i in range(1, n):
        place += splat(1)
        for c in range(columns):
            value = where_equal(place, distance, first[c], x[i * row + c * column])
            x[i * row + c * column] = less_product(value, multipliers[i * step], chosen[c], False) if step else value
    for c in range(columns):
        x[c * column] = chosen[c]


cdef inline void exchange_by_lanes(number* x, Lanes form, index columns, vec distance) noexcept nogil:
    """Exchanges each lane's first row with the one `distance` below it, a real number at a time."""
    cdef index size = sizeof(number) // sizeof(real), column = form.column * size, down, _
    cdef real* upper
    cdef int lane, part
    for lane in range(<int>WIDTH):
        upper, down = <real*>x + lane, <index>lane_of(distance, lane) * form.row * size
        for _ in range(columns):
            for part in range(sizeof(number) // sizeof(vec)):
                upper[part * WIDTH], upper[down + part * WIDTH] = upper[down + part * WIDTH], upper[part * WIDTH]
            upper += column


cdef inline void subtract_first_row(
    number* x, index row, index column, index n, number* multipliers, index step, int columns
) noexcept nogil:
    cdef number first[4]
    cdef number factor
    cdef index i
    cdef int c
    for c in range(columns):
        first[c] = x[c * column]
    for i in range(1, n):
        factor = multipliers[i * step]
        for c in range(columns):
            x[i * row + c * column] = less_product(x[i * row + c * column], factor, first[c], False)


cdef void take_tall_step(
    number* x, Lanes form, index rows, index columns, vec distance, number* multipliers, index step
) noexcept nogil:
    """Picking the pivots' rows out of many costs more than going to them lane by lane."""
    distance = smaller(larger(splat(0), distance), splat(<real>(rows - 1)))  # A caller's pivots may be anything.
    exchange_by_lanes(x, form, columns, distance)
    while step and columns >= 4:
        subtract_first_row(x, form.row, form.column, rows, multipliers, step, 4)
        x, columns = x + 4 * form.column, columns - 4
    while step and columns:
        subtract_first_row(x, form.row, form.column, rows, multipliers, step, 1)
        x, columns = x + form.column, columns - 1


cdef inline void take_step(
    number* x, Lanes form, index j, index left, index right, vec pivot, number* multipliers, index step
) noexcept nogil:
    """In columns `left` to `right`, exchanges row j with the pivot's, and takes multiples of it from those below.

    `multipliers` starts at row j. With a `step` of 0 there are none.
    """
    cdef vec distance = pivot - splat(<real>j)
    cdef int widest = 4 if sizeof(number) == sizeof(vec) else 2
    x += j * form.row
    if form.rows - j > max(2 * WIDTH, 11) and right - left > 2:
        take_tall_step(x + left * form.column, form, form.rows - j, right - left, distance, multipliers, step)
        return
    while left + widest <= right:
        step_block(x + left * form.column, form.row, form.column, form.rows - j, distance, multipliers, step, widest)
        left += widest
    if widest == 4 and left + 2 <= right:
        step_block(x + left * form.column, form.row, form.column, form.rows - j, distance, multipliers, step, 2)
        left += 2
    if left < right:
        step_block(x + left * form.column, form.row, form.column, form.rows - j, distance, multipliers, step, 1)


cdef inline vec eliminate_column(number* a, Lanes form, index j) noexcept nogil:
    """Step j of the factorization. Returns the pivot's row."""
    cdef number* column = a + j * (form.row + form.column)
    cdef number first = column[0], pivot = first, one
    cdef vec best = magnitude(first), distance = splat(0), place = splat(0), size
    cdef index i
    for i in range(1, form.rows - j):
        size, place = magnitude(column[i * form.row]), place + splat(1)
        distance, best = if_less(best, size, place, distance), larger(best, size)
        pivot = where_equal(place, distance, column[i * form.row], pivot)
    set_real(&one, splat(1))
    column[0], pivot, place = pivot, where_equal(best, splat(0), one, pivot), splat(0)
    for i in range(1, form.rows - j):
        place += splat(1)
        column[i * form.row] = divided(where_equal(place, distance, first, column[i * form.row]), pivot)
    distance += splat(<real>j)
    if j + 1 < form.rows:
        take_step(a, form, j, j + 1, form.columns, distance, column, form.row)
    return distance


cdef inline void substitute_block(
    number* t, index row, index column, index n, bint conjugate, bint unit, number* x, index x_row, index x_column,
    int columns,
) noexcept nogil:
    cdef number sums[4]
    cdef number entry
    cdef index i, k
    cdef int c
    for i in range(n):
        for c in range(columns):
            sums[c] = x[i * x_row + c * x_column]
        for k in range(i):
            entry = conjugated(t[i * row + k * column], conjugate)
            for c in range(columns):
                sums[c] = less_product(sums[c], x[k * x_row + c * x_column], entry, False)
        entry = conjugated(t[i * (row + column)], conjugate)
        for c in range(columns):
            x[i * x_row + c * x_column] = sums[c] if unit else divided(sums[c], entry)


cdef inline void substitute_column(
    number* t, index row, index column, index n, bint conjugate, bint unit, number* x, index x_row
) noexcept nogil:
    """One sum alone would wait for each of its terms, so each unknown is taken from all later rows as it is found."""
    cdef number known
    cdef index i, j
    for j in range(n):
        known = x[j * x_row] if unit else divided(x[j * x_row], conjugated(t[j * (row + column)], conjugate))
        x[j * x_row] = known
        for i in range(j + 1, n):
            x[i * x_row] = less_product(x[i * x_row], known, t[i * row + j * column], conjugate)


cdef void substitute_in_blocks(
    number* t, index row, index column, index n, bint conjugate, bint unit, number* x, index x_row, index x_column,
    index columns,
) noexcept nogil:
    while columns >= 4:
        substitute_block(t, row, column, n, conjugate, unit, x, x_row, x_column, 4)
        x, columns = x + 4 * x_column, columns - 4
    if columns >= 2:
        substitute_block(t, row, column, n, conjugate, unit, x, x_row, x_column, 2)
        x, columns = x + 2 * x_column, columns - 2
    if columns:
        substitute_column(t, row, column, n, conjugate, unit, x, x_row)


cdef inline void substitute(
    number* t, Lanes form, bint lower, bint conjugate, bint unit, Lanes sides, bint unrolled
) noexcept nogil:
    """Solves with one triangle of t, in the right-hand sides' place. It can be `unrolled` if the order is constant."""
    cdef number* x = <number*>sides.data
    cdef index n = form.rows, row = form.row, column = form.column, x_row = sides.row, c
    if not lower:  # Read backwards, an upper triangle is a lower one.
        t, x = t + (n - 1) * (row + column), x + (n - 1) * x_row
        row, column, x_row = -row, -column, -x_row
    if not unrolled:
        substitute_in_blocks(t, row, column, n, conjugate, unit, x, x_row, sides.column, sides.columns)
    for c in range(sides.columns if unrolled else 0):
        substitute_column(t, row, column, n, conjugate, unit, x + c * sides.column, x_row)


cdef inline vec first_zero_pivot(number* a, Lanes form) noexcept nogil:
    """Counted from 1, or 0 if there is none. NaN counts as zero."""
    cdef vec info = splat(0)
    cdef index j
    for j in range(min(form.rows, form.columns) - 1, -1, -1):
        info = if_less(splat(0), magnitude(a[j * (form.row + form.column)]), info, splat(<real>(j + 1)))
    return info

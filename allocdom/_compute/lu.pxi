# LU with partial pivoting, recursively, of one real matrix stored by columns. The result is as getrf's.

cdef enum:
    NARROW = 4  # columns that are eliminated one by one
    LU_PANEL = 64

# The columns to the right of a factored panel of `width` columns.
cdef struct Trailing:
    real* panel
    index stride, rows, width
    int* pivots


cdef inline index largest_in(const real* line, index length) noexcept nogil:
    """The first place with the largest magnitude. NaN is passed over."""
    cdef vec best = splat(0), places = splat(0), size
    cdef index i = 0
    while i < length:
        size = absolute(load_first(line + i, lanes_in(length - i)))
        places, best = if_less(best, size, splat(<real>i), places), larger(best, size)
        i += WIDTH
    places = if_less(best, largest_lane(best), splat(-<real>length), -(places + lane_numbers()))
    return -<index>lane_of(largest_lane(places), 0)


cdef inline void swap_rows(real* a, index stride, index columns, int* pivots, index first, index stop) noexcept nogil:
    cdef index _column, i, other
    for _column in range(columns):
        for i in range(first, stop):
            other = pivots[i]
            a[i], a[other] = a[other], a[i]
        a += stride


cdef void eliminate_narrow(real* a, index stride, index rows, index columns, int* pivots) noexcept nogil:
    cdef index j, i, c
    cdef real* column
    cdef real* other
    cdef vec pivot, factors
    cdef int count
    for j in range(columns):
        column = a + j * stride
        pivots[j] = j + largest_in(column + j, rows - j)
        swap_rows(a, stride, columns, pivots, j, j + 1)
        pivot, i = splat(column[j] or 1), j + 1
        while i < rows:
            count = lanes_in(rows - i)
            factors = load_first(column + i, count) / pivot
            store_first(column + i, factors, count)
            for c in range(j + 1, columns):
                other = a + c * stride
                store_first(other + i, load_first(other + i, count) - factors * splat(other[j]), count)
            i += WIDTH


cdef inline void subtract_product(
    real* c, const real* left, const real* right, index stride, index rows, index depth, index columns
) noexcept nogil:
    """To the kernel, matrices stored by columns are their transposes."""
    cdef Product p = subtraction(depth, stride, 1, stride)
    multiply(&p, right, left, c, columns, rows)


cdef inline index first_part(index size) noexcept nogil:
    return padded(size // 2, WIDTH) if size > WIDTH else size // 2


cdef void solve_unit_lower(const real* t, real* x, index stride, index size, index columns) noexcept nogil:
    cdef index half = first_part(size), c
    cdef vec below[WIDTH]
    cdef vec line
    cdef int j
    if size > WIDTH:
        solve_unit_lower(t, x, stride, half, columns)
        subtract_product(x + half, t + half, x, stride, size - half, half, columns)
        solve_unit_lower(t + half * (stride + 1), x + half, stride, size - half, columns)
        return
    for j in range(size):
        below[j] = if_less(splat(j), lane_numbers(), load_first(t + j * stride, size), splat(0))
    for c in range(columns):
        line = load_first(x + c * stride, size)
        for j in range(<int>WIDTH - 1):
            if j + 1 < size:
                line -= below[j] * splat(lane_of(line, j))
        store_first(x + c * stride, line, size)


cdef void update_trailing(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Trailing* t = <Trailing*>context
    cdef real* top = t.panel + (t.width + start) * t.stride
    swap_rows(top, t.stride, stop - start, t.pivots, 0, t.width)
    solve_unit_lower(t.panel, top, t.stride, t.width, stop - start)
    subtract_product(top + t.width, t.panel + t.width, top, t.stride, t.rows - t.width, t.width, stop - start)


cdef void factor_panel(real* a, index stride, index rows, index columns, int* pivots, void* workspace) noexcept nogil:
    cdef index half = min(first_part(columns), LU_PANEL), i
    cdef Trailing trailing = Trailing(a, stride, rows, half, pivots)
    if columns <= NARROW:
        eliminate_narrow(a, stride, rows, columns, pivots)
        return
    factor_panel(a, stride, rows, half, pivots, workspace)
    spread(update_trailing, &trailing, columns - half, <double>rows * half / (6 * WIDTH), 2 * TILE_ROWS, workspace)
    factor_panel(a + half * (stride + 1), stride, rows - half, columns - half, pivots + half, workspace)
    for i in range(half, columns):
        pivots[i] += half
    swap_rows(a, stride, half, pivots, half, columns)


cdef void factor_lu(Stack* by_columns, int* pivots, void* workspace) noexcept nogil:
    cdef index n = by_columns.rows, i
    factor_panel(<real*>by_columns.data, max(by_columns.row_stride, by_columns.column_stride), n, n, pivots, workspace)
    for i in range(n):
        pivots[i] += 1  # LAPACK counts from 1.

# LU with partial pivoting, recursively, of one matrix stored by columns. The result is as getrf's.

cdef enum:
    NARROW = 4  # columns that are eliminated one by one
    LU_PANEL = 64

cdef struct Storage:
    index stride
    int reals

# The columns to the right of a factored panel of `width` columns.
cdef struct Trailing:
    real* panel
    Storage* storage
    index rows, width
    int* pivots


cdef inline index largest_in(const real* line, index length, int reals) noexcept nogil:
    """The first place with the largest magnitude. NaN is passed over."""
    cdef vec best = splat(0), places = splat(0), size
    cdef index i = 0
    length *= reals
    while i < length:
        size = absolute(load_first(line + i, lanes_in(length - i)))
        if reals == 2:
            size += swap_blocks(size, 1)
        places, best = if_less(best, size, splat(<real>i), places), larger(best, size)
        i += WIDTH
    places = if_less(best, largest_lane(best), splat(-<real>length), -(places + lane_numbers()))
    return -<index>lane_of(largest_lane(places), 0) // reals


cdef inline void swap_numbers(
    real* a, index stride, index columns, int* pivots, index first, index stop, int reals
) noexcept nogil:
    cdef real kept[2]
    cdef index _column, i, other
    for _column in range(columns):
        for i in range(first, stop):
            other = pivots[i]
            memcpy(kept, a + other * reals, reals * sizeof(real))
            memmove(a + other * reals, a + i * reals, reals * sizeof(real))
            memcpy(a + i * reals, kept, reals * sizeof(real))
        a += stride


cdef inline void swap_rows(real* a, Storage* s, index columns, int* pivots, index first, index stop) noexcept nogil:
    if s.reals == 1:
        swap_numbers(a, s.stride, columns, pivots, first, stop, 1)
    else:
        swap_numbers(a, s.stride, columns, pivots, first, stop, 2)


cdef inline void eliminate_vector(
    real* part, index stride, index others, real* re, real* im, int count, int reals
) noexcept nogil:
    """`count` numbers of the pivot's column, and of the `others` to its right. `re` and `im` are the pivot's row."""
    cdef vec factors = quotient(load_first(part, count), re[0], im[0], reals)
    cdef int c
    store_first(part, factors, count)
    for c in range(1, <int>NARROW):
        if c <= others:
            part += stride
            store_first(part, less_multiple(load_first(part, count), factors, re[c], im[c], reals), count)


cdef inline void eliminate_narrow(
    real* a, index stride, index rows, index columns, int* pivots, int reals
) noexcept nogil:
    cdef real re[NARROW]
    cdef real im[NARROW]
    cdef real* column
    cdef real* element
    cdef index j, i, others
    cdef int c
    for j in range(columns):
        column, others = a + j * stride, columns - 1 - j
        pivots[j] = j + largest_in(column + j * reals, rows - j, reals)
        swap_numbers(a, stride, columns, pivots, j, j + 1, reals)
        for c in range(<int>NARROW):
            element = column + min(c, others) * stride + j * reals
            re[c], im[c] = element[0], imaginary_part(element, reals)
        re[0], i = re[0] if re[0] or im[0] else 1, (j + 1) * reals
        while i + WIDTH <= rows * reals:
            eliminate_vector(column + i, stride, others, re, im, WIDTH, reals)
            i += WIDTH
        if i < rows * reals:
            eliminate_vector(column + i, stride, others, re, im, rows * reals - i, reals)


cdef inline void subtract_product(
    real* c, const real* left, const real* right, Storage* s, index rows, index depth, index columns, void* workspace
) noexcept nogil:
    """To the kernel, matrices stored by columns are their transposes."""
    cdef Product p = subtraction(depth * s.reals, s.stride, 1, s.stride)
    cdef Stack band = Stack(NULL, depth, 0, s.stride, 2, 0)
    cdef index done = 0
    if s.reals == 1:
        multiply(&p, right, left, c, columns, rows)
        return
    while done < rows:
        band.columns = min(widest_tile() * WIDTH // 2, rows - done)
        expand_complex(<real*>workspace, left + 2 * done, &band)
        p.b_row = padded(2 * band.columns, WIDTH)
        multiply(&p, right, <real*>workspace, c + 2 * done, columns, 2 * band.columns)
        done += band.columns


cdef inline index first_part(index size, int reals) noexcept nogil:
    """About half, in whole vectors if there are several."""
    return padded(size // 2 * reals, WIDTH) >> (reals - 1) if size * reals > WIDTH else size // 2


cdef inline void solve_in_one_vector(
    const real* t, real* x, index stride, index size, index columns, int reals
) noexcept nogil:
    cdef vec below[WIDTH]
    cdef vec line
    cdef index c
    cdef int lanes = size * reals, j
    for j in range(size):
        below[j] = if_less(splat((j + 1) * reals - 1), lane_numbers(), load_first(t + j * stride, lanes), splat(0))
    for c in range(columns):
        line = load_first(x + c * stride, lanes)
        for j in range(<int>WIDTH // reals - 1):
            if j + 1 < size:
                line = less_multiple(line, below[j], lane_of(line, j * reals), lane_of(line, j * reals + 1), reals)
        store_first(x + c * stride, line, lanes)


cdef void solve_unit_lower(
    const real* t, real* x, Storage* s, index size, index columns, void* workspace
) noexcept nogil:
    cdef index half = first_part(size, s.reals), down = half * s.reals
    if size * s.reals > WIDTH:
        solve_unit_lower(t, x, s, half, columns, workspace)
        subtract_product(x + down, t + down, x, s, size - half, half, columns, workspace)
        solve_unit_lower(t + half * s.stride + down, x + down, s, size - half, columns, workspace)
    elif s.reals == 1:
        solve_in_one_vector(t, x, s.stride, size, columns, 1)
    else:
        solve_in_one_vector(t, x, s.stride, size, columns, 2)


cdef void update_trailing(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Trailing* t = <Trailing*>context
    cdef real* top = t.panel + (t.width + start) * t.storage.stride
    cdef index down = t.width * t.storage.reals, columns = stop - start
    swap_rows(top, t.storage, columns, t.pivots, 0, t.width)
    solve_unit_lower(t.panel, top, t.storage, t.width, columns, workspace)
    subtract_product(top + down, t.panel + down, top, t.storage, t.rows - t.width, t.width, columns, workspace)


cdef void factor_panel(real* a, Storage* s, index rows, index columns, int* pivots, void* workspace) noexcept nogil:
    cdef index half = min(first_part(columns, s.reals), LU_PANEL), i
    cdef Trailing trailing = Trailing(a, s, rows, half, pivots)
    if columns <= NARROW:
        if s.reals == 1:
            eliminate_narrow(a, s.stride, rows, columns, pivots, 1)
        else:
            eliminate_narrow(a, s.stride, rows, columns, pivots, 2)
        return
    factor_panel(a, s, rows, half, pivots, workspace)
    cdef double nanoseconds = <double>rows * half * s.reals * s.reals / (6 * WIDTH)
    spread(update_trailing, &trailing, columns - half, nanoseconds, 2 * TILE_ROWS, workspace)
    factor_panel(a + half * (s.stride + s.reals), s, rows - half, columns - half, pivots + half, workspace)
    for i in range(half, columns):
        pivots[i] += half
    swap_rows(a, s, half, pivots, half, columns)


cdef void factor_lu(Job* job, Stack* by_columns, int* pivots, void* workspace) noexcept nogil:
    cdef Storage storage = Storage(max(by_columns.row_stride, by_columns.column_stride), job.reals_per_element)
    cdef index n = by_columns.rows, i
    factor_panel(<real*>by_columns.data, &storage, n, n, pivots, workspace)
    for i in range(n):
        pivots[i] += 1  # LAPACK counts from 1.

# Cholesky of one matrix at a time, as an upper factor in aligned rows.
# Each finished complex row is followed by i times itself, which makes the updates real products.

cdef inline void subtract_rows(
    real* u, index stride, index start, index stop, index rows, index width, int reals
) noexcept nogil:
    """Takes what the finished rows [start, stop) contribute from the `rows` rows after them."""
    start, stop = start * reals, stop * reals
    cdef index left = first_vector(stop)
    cdef Product p = subtraction(stop - start, reals, stride, stride)
    p.c_row *= reals
    multiply(&p, u + start * stride + stop, u + start * stride + left, u + stop * stride + left, rows, width - left)


cdef inline int finish_rows(real* u, index stride, index top, index width) noexcept nogil:
    """Factors the four rows from `top`. Returns the order of a bad minor, or 0."""
    cdef real block[4][4]
    cdef real inverse[4]
    cdef vec line[4]
    cdef int r, c, k
    cdef index j = first_vector(top)
    u += top * stride
    for r in range(4):
        for c in range(4):
            if c >= r:
                block[r][c] = u[r * stride + top + c]
                for k in range(r):
                    block[r][c] -= block[k][r] * block[k][c]
        if not 0 < block[r][r] < INFINITY:
            return top + r + 1
        block[r][r] = real_sqrt(block[r][r])
        inverse[r] = <real>1 / block[r][r]
        for c in range(4):
            if c > r:
                block[r][c] *= inverse[r]
    while j < width:
        for r in range(4):
            line[r] = load(u + r * stride + j)
            for k in range(r):
                line[r] -= splat(block[k][r]) * line[k]
            line[r] *= splat(inverse[r])
            store(u + r * stride + j, line[r] if j > top + 3 else on_diagonal(line[r], top + r - j, block[r][r]))
        j += WIDTH
    return 0


cdef int finish_complex_rows(real* u, index stride, index top, index stop, index width) noexcept nogil:
    """The same for the complex rows [top, stop), which are zeroed before the diagonal."""
    cdef real factors[6]
    cdef real* finished = u + 2 * top * stride
    cdef real* row
    cdef real pivot
    cdef vec line, inverse, beside
    cdef index i, j, k
    for i in range(top, stop):
        row, j = u + 2 * i * stride, first_vector(2 * i)
        pivot = row[2 * i]
        for k in range(2 * (i - top)):
            factors[k] = finished[k * stride + 2 * i]
            pivot -= factors[k] * factors[k]
        if not 0 < pivot < INFINITY:
            return i + 1
        pivot = real_sqrt(pivot)
        inverse = splat(<real>1 / pivot)
        fill_line(row, 0, j)
        while j < width:
            line = load(row + j)
            for k in range(2 * (i - top)):
                line -= splat(factors[k]) * load(finished + k * stride + j)
            line *= inverse
            if j <= 2 * i:
                beside = unless_less(lane_numbers(), splat(<real>(2 * i + 2 - j)), line)
                line = on_diagonal(beside, 2 * i - j, pivot)
            store(row + j, line)
            store(row + stride + j, times_i(line))
            j += WIDTH
    return 0


cdef inline vec on_diagonal(vec line, index lane, real root) noexcept nogil:
    """Zeros, then the exact root in `lane`, then the rest of the line."""
    cdef vec position = splat(<real>lane)
    return if_less(position, lane_numbers(), line, if_less(lane_numbers(), position, splat(0), splat(root)))


cdef inline int factor_upper(real* u, index stride, index size, index width, int reals) noexcept nogil:
    """Left-looking, on rows of `width` numbers in whole vectors. A real matrix is padded to a multiple of 4 rows."""
    cdef index top = 0
    cdef int info = 0
    # Eight rows at a time read the finished ones half as often, which pays for tall tiles and for a large matrix.
    cdef bint by_fours = REGISTERS == 16 and size * reals * width * sizeof(real) <= 128 << 10
    while top < size and not info:
        if top and by_fours:
            subtract_rows(u, stride, 0, top, min(4, size - top), width, reals)
        elif top & 4:
            subtract_rows(u, stride, top - 4, top, min(4, size - top), width, reals)
        elif top:
            subtract_rows(u, stride, 0, top, min(8, size - top), width, reals)
        if reals == 1:
            info = finish_rows(u, stride, top, width)
        else:
            info = finish_complex_rows(u, stride, top, min(top + 4, size), width)
        top += 4
    return info


cdef inline void load_upper(real* u, index stride, const real* a, index a_row, index n) noexcept nogil:
    """Fills the vectors on and above the diagonal."""
    cdef index whole = first_vector(n - 1), i, j
    for i in range(n):
        j = first_vector(i)
        while j < whole:
            store(u + j, load(a + j))
            j += WIDTH
        store(u + whole, load_first(a + whole, n - whole))
        u, a = u + stride, a + a_row


cdef inline void load_mirrored(real* u, index stride, const real* a, index a_row, index n) noexcept nogil:
    """The same from their mirror image."""
    cdef vec square[WIDTH]
    cdef index i = 0, j
    cdef int r
    while i < n:
        j = i
        while j + WIDTH <= n:
            load_transposed(square, WIDTH, a + j * a_row + i, a_row, WIDTH, WIDTH)
            store_square(u + i * stride + j, stride, square, WIDTH, WIDTH)
            j += WIDTH
        if j < n:
            load_transposed(square, WIDTH, a + j * a_row + i, a_row, n - j, lanes_in(n - i))
            for r in range(<int>WIDTH):
                store(u + (i + r) * stride + j, if_less(lane_numbers(), splat(<real>(n - j)), square[r], splat(0)))
        i += WIDTH


cdef inline void store_upper(real* a, index a_row, const real* u, index stride, index n) noexcept nogil:
    cdef index whole = first_vector(n - 1), i, j
    for i in range(n):
        j = 0
        while j + WIDTH <= i:
            store(a + j, splat(0))
            j += WIDTH
        while j < whole:
            store(a + j, load(u + j))
            j += WIDTH
        store_first(a + whole, load(u + whole), n - whole)
        u, a = u + stride, a + a_row


cdef inline void store_mirrored(real* a, index a_row, const real* u, index stride, index n) noexcept nogil:
    cdef vec square[WIDTH]
    cdef index i = 0, j
    cdef int r
    while i < n:
        j = 0
        while j <= i:
            load_transposed(square, WIDTH, u + j * stride + i, stride, WIDTH, WIDTH)
            if i + WIDTH <= n:
                store_square(a + i * a_row + j, a_row, square, WIDTH, WIDTH)
            else:
                store_square(a + i * a_row + j, a_row, square, n - i, lanes_in(n - j))
            j += WIDTH
        for r in range(WIDTH if j < n else 0):
            fill_line(a + (i + r) * a_row + j, 0, n - j)
        i += WIDTH


cdef int factor_complex(Job* job, Stack source, Stack target, bint lower, void* workspace) noexcept nogil:
    cdef index n = source.rows, width = padded(2 * n, WIDTH), stride = width | WIDTH, i
    cdef Stack factor = Stack(workspace, n, n, 2 * stride, 2, 0)
    if lower:
        flip(&factor)
    for i in range(n):  # Lanes past the last column must be finite.
        store(<real*>workspace + 2 * i * stride + width - WIDTH, splat(0))
    copy_matrix(job, source, factor)
    cdef int info = factor_upper(<real*>workspace, stride, n, width, 2)
    copy_matrix(job, factor, target)
    return info


cdef int factor_cholesky(Job* job, Stack* source, Stack* target, bint lower, void* workspace) noexcept nogil:
    """Between two matrices that are stored the same way. Returns LAPACK's code."""
    if job.reals_per_element == 2:
        return factor_complex(job, source[0], target[0], lower, workspace)
    cdef bint mirrored = lower == by_rows(source, 1)
    cdef index n = source.rows, size = padded(n, 4), width = padded(size, WIDTH), i, j
    cdef index stride = width | WIDTH  # an odd number of vectors, so that a column spreads over the cache
    cdef real* u = <real*>workspace
    if mirrored:
        load_mirrored(u, stride, <real*>source.data, as_stored(source, 1).row_stride, n)
    else:
        load_upper(u, stride, <real*>source.data, as_stored(source, 1).row_stride, n)
    # The padding is the identity.
    for i in range(n if width > padded(n, WIDTH) else 0):
        store(u + i * stride + width - WIDTH, splat(0))
    for i in range(n, size):
        j = first_vector(size - 4)
        while j < width:
            store(u + i * stride + j, on_diagonal(splat(0), i - j, 1))
            j += WIDTH
    cdef int info = factor_upper(u, stride, size, width, 1)
    if mirrored:
        store_mirrored(<real*>target.data, as_stored(target, 1).row_stride, u, stride, n)
    else:
        store_upper(<real*>target.data, as_stored(target, 1).row_stride, u, stride, n)
    return info


cdef void cholesky_blocked(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef bint lower = (<CholeskyOptions*>job.options).lower
    cdef Stack source, target
    cdef index i
    for i in range(count):
        source, target = matrix_at(job, &stacks[0], i), matrix_at(job, &stacks[1], i)
        scan_matrix(job, &source)
        report(job, stacks, i, factor_cholesky(job, &source, &target, lower, workspace))

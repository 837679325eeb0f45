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
    while top < size and not info:
        if top & 4:
            subtract_rows(u, stride, top - 4, top, min(4, size - top), width, reals)
        elif top:
            subtract_rows(u, stride, 0, top, min(8, size - top), width, reals)
        if reals == 1:
            info = finish_rows(u, stride, top, width)
        else:
            info = finish_complex_rows(u, stride, top, min(top + 4, size), width)
        top += 4
    return info


cdef inline void load_upper(real* u, index stride, const real* a, index a_row, index n, bint mirrored) noexcept nogil:
    """Fills the vectors on and above the diagonal, from the same place in `a` or from its mirror image."""
    cdef vec square[WIDTH]
    cdef vec line
    cdef index i = 0, j
    cdef int r, width
    while i < n:
        j = first_vector(i)
        while j < n:
            width = lanes_in(n - j)
            if mirrored:
                load_transposed(square, WIDTH, a + j * a_row + i, a_row, width, lanes_in(n - i))
                for r in range(<int>WIDTH):
                    line = square[r]
                    store(u + (i + r) * stride + j, if_less(lane_numbers(), splat(width), line, splat(0)))
            else:
                store(u + i * stride + j, load_first(a + i * a_row + j, width))
            j += WIDTH
        i += WIDTH if mirrored else 1


cdef inline void store_factor(real* a, index a_row, const real* u, index stride, index n, bint mirrored) noexcept nogil:
    cdef vec square[WIDTH]
    cdef index i = 0, j
    cdef int r
    while i < n:
        j = 0
        while j < n:
            if not mirrored:
                store_first(a + i * a_row + j, load(u + i * stride + j) if j + WIDTH > i else splat(0), lanes_in(n - j))
            elif j <= i:
                load_transposed(square, WIDTH, u + j * stride + i, stride, WIDTH, WIDTH)
                store_square(a + i * a_row + j, a_row, square, lanes_in(n - i), lanes_in(n - j))
            else:
                for r in range(<int>WIDTH):
                    store_first(a + (i + r) * a_row + j, splat(0), lanes_in(n - j))
            j += WIDTH
        i += WIDTH if mirrored else 1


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


cdef int factor_cholesky(Job* job, Stack source, Stack target, bint lower, void* workspace) noexcept nogil:
    """Between two matrices that are stored the same way. Returns LAPACK's code."""
    if job.reals_per_element == 2:
        return factor_complex(job, source, target, lower, workspace)
    cdef bint mirrored = lower == by_rows(&source, 1)
    cdef index n = source.rows, size = padded(n, 4), width = padded(size, WIDTH), i, j
    cdef index stride = width | WIDTH  # an odd number of vectors, so that a column spreads over the cache
    cdef real* u = <real*>workspace
    if mirrored:
        load_upper(u, stride, <real*>source.data, as_stored(&source, 1).row_stride, n, True)
    else:
        load_upper(u, stride, <real*>source.data, as_stored(&source, 1).row_stride, n, False)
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
        store_factor(<real*>target.data, as_stored(&target, 1).row_stride, u, stride, n, True)
    else:
        store_factor(<real*>target.data, as_stored(&target, 1).row_stride, u, stride, n, False)
    return info


cdef void cholesky_blocked(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef bint lower = (<CholeskyOptions*>job.options).lower
    cdef Stack source
    cdef index i
    for i in range(count):
        source = matrix_at(job, &stacks[0], i)
        scan_matrix(job, source)
        report(job, stacks, i, factor_cholesky(job, source, matrix_at(job, &stacks[1], i), lower, workspace))

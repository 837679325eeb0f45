# Both kernels factor stacks[0] into stacks[1], stored the same way, with LAPACK's codes in stacks[2].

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


cdef inline vec factor_column(number* a, index n, index row, index column, index j, vec codes) noexcept nogil:
    """Column j of the lower factor, with zeros in row j. Gives lanes that fail here first the code j + 1."""
    cdef number* pivot_row = a + j * row
    cdef number diagonal = pivot_row[j * column]
    cdef vec zero = splat(0), code = splat(<real>(j + 1))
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
    return if_less(zero, codes, codes, if_less(zero, pivot, if_less(pivot, splat(<real>INFINITY), zero, code), code))


cdef void cholesky_lanes(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef index n = stacks[0].rows, size = n * n * job.parts, first = 0, j
    cdef int gap = n % 16 == 0  # so that the rows of a column do not compete for the same cache sets
    cdef index room = size + gap * n * job.parts
    cdef Lanes a = lanes_like(&stacks[1], job.parts, workspace, gap), stored = a
    cdef vec* memory = <vec*>workspace
    cdef vec codes[MOST_GROUPS]
    cdef int groups, g
    # The transpose of an upper factor is the lower factor of the transposed matrix.
    if not job.lower:
        a = transposed(a)
    while first < count:
        groups = groups_for(size, count - first)
        for g in range(groups):
            gather(job, Lanes(memory + g * room, stored.row, stored.column), gap, &stacks[0], first + g * WIDTH, count)
            codes[g] = splat(0)
        for j in range(n):
            prefetch_part(&stacks[0], first + groups * WIDTH, groups * WIDTH, size, j, n)
            prefetch_part(&stacks[1], first, groups * WIDTH, size, j, n)
            for g in range(groups):
                if job.parts == 1:
                    codes[g] = factor_column(memory + g * room, n, a.row, a.column, j, codes[g])
                else:
                    codes[g] = factor_column(<cvec*>(memory + g * room), n, a.row, a.column, j, codes[g])
        for g in range(groups):
            scatter(job, memory + g * room, gap, &stacks[1], first, count)
            report_lanes(job, &stacks[1], &stacks[2], first, lanes_in(count - first), codes[g])
            first += WIDTH


cdef inline void subtract_rows(real* u, index stride, index start, index stop, index rows, index width) noexcept nogil:
    """Takes what the finished rows [start, stop) contribute from the `rows` rows after them."""
    cdef index left = first_vector(stop)
    cdef Product p = subtraction(stop - start, 1, stride, stride)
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


cdef inline vec on_diagonal(vec line, index lane, real root) noexcept nogil:
    """Zeros, then the exact root in `lane`, then the rest of the line."""
    cdef vec position = splat(<real>lane)
    return if_less(position, lane_numbers(), line, if_less(lane_numbers(), position, splat(0), splat(root)))


cdef int factor_upper(real* u, index stride, index size, index width) noexcept nogil:
    """Left-looking, on a matrix padded to `size` rows (a multiple of 4) and `width` columns (of WIDTH)."""
    cdef index top = 0
    cdef int code = 0
    while top < size and not code:
        if top & 4:
            subtract_rows(u, stride, top - 4, top, 4, width)
        elif top:
            subtract_rows(u, stride, 0, top, min(8, size - top), width)
        code = finish_rows(u, stride, top, width)
        top += 4
    return code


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


cdef void cholesky_blocked(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """One real matrix at a time, as an upper factor in aligned rows."""
    cdef Stack source = as_stored(&stacks[0], 1), target = as_stored(&stacks[1], 1)
    cdef bint mirrored = job.lower == by_rows(&stacks[0], 1)
    cdef index n = source.rows, size = padded(n, 4), width = padded(size, WIDTH), matrix, i, j
    cdef index stride = width | WIDTH  # an odd number of vectors, so that a column spreads over the cache
    cdef real* u = <real*>workspace
    cdef int code
    for matrix in range(count):
        scan_group(job, &stacks[0], matrix, 1)
        if mirrored:
            load_upper(u, stride, <real*>source.data + matrix * source.step, source.row_stride, n, True)
        else:
            load_upper(u, stride, <real*>source.data + matrix * source.step, source.row_stride, n, False)
        # The padding is the identity.
        for i in range(n if width > padded(n, WIDTH) else 0):
            store(u + i * stride + width - WIDTH, splat(0))
        for i in range(n, size):
            j = first_vector(size - 4)
            while j < width:
                store(u + i * stride + j, on_diagonal(splat(0), i - j, 1))
                j += WIDTH
        code = factor_upper(u, stride, size, width)
        if mirrored:
            store_factor(<real*>target.data + matrix * target.step, target.row_stride, u, stride, n, True)
        else:
            store_factor(<real*>target.data + matrix * target.step, target.row_stride, u, stride, n, False)
        report(job, &stacks[1], &stacks[2], matrix, code)

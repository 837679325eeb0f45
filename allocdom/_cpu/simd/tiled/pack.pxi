# Kernels that only move or look at data.

cdef enum:
    TRANSPOSED_ROWS = 32  # at a time, so that their cache lines last until all of each is used
    # With fewer rows or columns than this, and many of the other, most blocks would fill only part of their vectors.
    THIN_BELOW = 8
    THIN_BAND = 128


cdef inline void copy_line(real* target, const real* source, index length) noexcept nogil:
    cdef index i = 0
    while i + WIDTH <= length:
        store(target + i, load(source + i))
        i += WIDTH
    if i < length:
        store_first(target + i, load_first(source + i, length - i), length - i)


cdef inline void fill_line(real* target, real value, index length) noexcept nogil:
    cdef index i = 0
    while i + WIDTH <= length:
        store(target + i, splat(value))
        i += WIDTH
    if i < length:
        store_first(target + i, splat(value), length - i)


cdef inline void transpose_squares(
    Stack* target, Stack* source, index count, int lanes, int size, bint whole, int reals
) noexcept nogil:
    """Blocks of up to `size` real numbers to a row, of which `lanes` are written. The last three are constants."""
    cdef vec square[WIDTH]
    cdef const real* origin = <real*>source.data
    cdef real* copy = <real*>target.data
    cdef index source_row = source.row_stride, target_row = target.row_stride, _
    cdef int side = size // reals, rows = side if whole else source.rows, columns = side if whole else source.columns
    cdef const real* line
    cdef int i
    for _ in range(count):
        line = origin
        for i in range(side):
            square[i] = load_first(line, columns * reals)
            line += source_row if i + 1 < rows else 0
        if reals == 1:
            transpose_square(square, size)
        else:
            exchange_pairs(square, side, 1)
            exchange_pairs(square, side, 2)
            exchange_pairs(square, side, 4)
        for i in range(side):
            if i < columns:
                store_first(copy + i * target_row, square[i], lanes)
        origin, copy = origin + source.step, copy + target.step


cdef inline void exchange_pairs(vec* square, int side, int span) noexcept nogil:
    """`exchange_blocks` for complex numbers."""
    cdef int pair, i
    for pair in range(side // 2 if span < side else 0):
        i = pair + (pair & -span)
        square[i], square[i + span] = (
            even_blocks(square[i], square[i + span], 2 * span), odd_blocks(square[i], square[i + span], 2 * span)
        )


cdef void transpose_whole(Stack* target, Stack* source, index count, int reals) noexcept nogil:
    if reals == 1:
        transpose_squares(target, source, count, WIDTH, WIDTH, True, 1)
    else:
        transpose_squares(target, source, count, WIDTH, WIDTH, True, 2)


cdef void transpose_edge(Stack* target, Stack* source, index count, int lanes, int reals) noexcept nogil:
    cdef index side = max(source.rows, source.columns)
    if reals == 2:
        transpose_squares(target, source, count, lanes, WIDTH, False, 2)
    elif WIDTH > 4 and side <= 4:
        transpose_squares(target, source, count, lanes, 4, False, 1)
    elif WIDTH > 8 and side <= 8:
        transpose_squares(target, source, count, lanes, 8, False, 1)
    else:
        transpose_squares(target, source, count, lanes, WIDTH, False, 1)


cdef inline void transpose_strip(Stack target, Stack source, index count, int reals, bint padded_target) noexcept nogil:
    """For a source with no more columns than a vector holds. One matrix is taken as a batch of its blocks of rows."""
    cdef index side = WIDTH >> (reals - 1), left = source.rows, blocks = 1
    cdef index source_block = side * source.row_stride
    if count == 1:
        source.step, target.step = source_block, WIDTH
    while left:
        source.rows = min(left, side)
        if count == 1:
            blocks = max(<size_t>left * reals // WIDTH, 1)
        if source.rows == source.columns == side:
            transpose_whole(&target, &source, count * blocks, reals)
        else:
            transpose_edge(&target, &source, count * blocks, WIDTH if padded_target else source.rows * reals, reals)
        source.data, target.data = <real*>source.data + blocks * source_block, <real*>target.data + blocks * WIDTH
        left -= blocks * source.rows


cdef void transpose(Stack target, Stack source, index count, int reals, bint padded_target) noexcept nogil:
    """Between matrices with contiguous rows. If the target is padded, whole vectors may be written to it."""
    cdef index side = WIDTH >> (reals - 1), rows = source.rows, columns = source.columns, top = 0, left
    cdef real* origin = <real*>source.data
    cdef real* copy = <real*>target.data
    cdef index band = rows if columns <= side else TRANSPOSED_ROWS
    while top < rows:
        source.rows, left = min(band, rows - top), 0
        while left < columns:
            source.data, source.columns = origin + top * source.row_stride + left * reals, min(side, columns - left)
            target.data = copy + left * target.row_stride + top * reals
            transpose_strip(target, source, count, reals, padded_target)
            left += side
        top += band


cdef inline void copy_strided(
    real* target, index target_row, const real* source, Stack stack, int reals
) noexcept nogil:
    cdef index step = stack.column_stride, i, j
    cdef const real* line
    cdef int k
    for i in range(stack.rows):
        line, j = source + i * stack.row_stride, 0
        while j + 4 <= stack.columns:
            for k in range(4):
                memcpy(target + (j + k) * reals, line + k * step, reals * sizeof(real))
            line, j = line + 4 * step, j + 4
        while j < stack.columns:
            memcpy(target + j * reals, line, reals * sizeof(real))
            line, j = line + step, j + 1
        target += target_row


cdef inline bint is_thin(Stack* stack) noexcept nogil:
    return min(stack.rows, stack.columns) < THIN_BELOW and max(stack.rows, stack.columns) >= 4 * THIN_BELOW


cdef inline void copy_thin(Stack target, Stack source, int reals) noexcept nogil:
    """One matrix, an element at a time along its longer side. Bands keep the lines that are crossed in the cache."""
    cdef index start = 0, i, _j
    cdef const real* origin
    cdef real* copy
    if source.rows > source.columns:
        flip(&source)
        flip(&target)
    while start < source.columns:
        for i in range(source.rows):
            origin = <real*>source.data + i * source.row_stride + start * source.column_stride
            copy = <real*>target.data + i * target.row_stride + start * target.column_stride
            for _j in range(min(source.columns - start, THIN_BAND)):
                memcpy(copy, origin, reals * sizeof(real))
                origin, copy = origin + source.column_stride, copy + target.column_stride
        start += THIN_BAND


cdef inline void deinterleave_square(
    real* target, index size, real* origin, index* offsets, int matrices, int elements
) noexcept nogil:
    cdef vec square[WIDTH]
    cdef int i
    for i in range(<int>WIDTH):
        square[i] = load_first(origin + offsets[i], matrices)
    transpose_square(square, WIDTH)
    store_square(target, size, square, matrices, elements)


cdef void deinterleave(real* target, Stack* source, index count) noexcept nogil:
    """From a batch whose matrices are one number apart, as in Fortran order, to packed matrices by rows."""
    cdef index offsets[WIDTH]
    cdef index size = source.rows * source.columns, done = 0, row, column, first
    cdef real* origin = <real*>source.data
    cdef int i
    # Only AVX-512 stores part of a vector fast. So the last elements overlap earlier ones, or else the next matrices.
    cdef index spilling = 0 if size >= WIDTH else (WIDTH - 1) // size
    while done < size:
        done = max(min(done, size - WIDTH), 0)
        row, column, first = done // source.columns, done % source.columns, 0
        for i in range(<int>WIDTH):
            offsets[i] = row * source.row_stride + column * source.column_stride
            if done + i + 1 < size:
                column += 1
                if column == source.columns:
                    row, column = row + 1, 0
        while first + WIDTH + spilling <= count:
            deinterleave_square(target + first * size + done, size, origin + first, offsets, WIDTH, WIDTH)
            first += WIDTH
        while first < count:
            deinterleave_square(
                target + first * size + done, size, origin + first, offsets, lanes_in(count - first), lanes_in(size)
            )
            first += WIDTH
        done += WIDTH


cdef void pack(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Copies stacks[0], with any strides, to stacks[1], by rows or by columns. Several must have no gaps."""
    cdef Stack source = stacks[0], target = stacks[1]
    if not by_rows(&target, job.reals_per_element):
        flip(&source)
        flip(&target)
    cdef real* origin = <real*>source.data
    cdef real* copy = <real*>target.data
    cdef index group, i, _
    cdef int reals = job.reals_per_element
    if is_interleaved(&source, reals) and count > 1:
        deinterleave(copy, &source, count)
        return
    if count == 1 and not by_rows(&source, reals) and is_thin(&source):
        if reals == 1:
            copy_thin(target, source, 1)
        else:
            copy_thin(target, source, 2)
        return
    if not by_rows(&source, reals) and source.row_stride == reals:
        flip(&source)
        group = max(CACHED_BYTES // 4 // (source.rows * source.columns * element_bytes(job)), 1)
        while count > 0:
            transpose(target, source, min(group, count), reals, False)
            source.data = <real*>source.data + group * source.step
            target.data = <real*>target.data + group * target.step
            count -= group
        return
    for _ in range(count):
        if by_rows(&source, reals):
            for i in range(source.rows):
                copy_line(copy + i * target.row_stride, origin + i * source.row_stride, source.columns * reals)
        elif reals == 2:
            copy_strided(copy, target.row_stride, origin, source, 2)
        else:
            copy_strided(copy, target.row_stride, origin, source, 1)
        origin += source.step
        copy += target.step


cdef void copy_matrix(Job* job, Stack source, Stack target) noexcept nogil:
    """`pack` for one matrix, which may be in its place already."""
    cdef Stack pair[2]
    pair[0], pair[1] = source, target
    if source.data != target.data:
        pack(job, pair, 1, NULL)


cdef void scan(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Notes whether stacks[0] holds anything that is not finite."""
    cdef Stack stored = as_stored(stacks, job.reals_per_element)
    cdef index length = stored.columns * job.reals_per_element, lines = stored.rows, matrix, i
    cdef vec taint = splat(0)
    if stored.row_stride == length or lines == 1:
        length, lines = length * lines, 1
        if stored.step == length:
            length, count = length * count, 1
    for matrix in range(count if stored.step else 1):
        for i in range(lines):
            taint = nan_unless_finite(<real*>stored.data + matrix * stored.step + i * stored.row_stride, length, taint)
    if sum_lanes(taint) != 0:
        set_flag(&job.saw_nonfinite)


cdef inline void scan_matrix(Job* job, Stack* matrix) noexcept nogil:
    cdef index length = matrix.columns * job.reals_per_element
    if not job.check_finite:
        return
    if matrix.row_stride != length or not by_rows(matrix, job.reals_per_element):
        scan(job, matrix, 1, NULL)
    elif sum_lanes(nan_unless_finite(<real*>matrix.data, matrix.rows * length, splat(0))) != 0:
        set_flag(&job.saw_nonfinite)


cdef double largest_line_sum(Job* job, Stack matrix) noexcept nogil:
    cdef Stack stored = as_stored(&matrix, job.reals_per_element)
    cdef real largest = 0, total
    cdef real* line
    cdef vec sums, others
    cdef index i, j
    if stored.columns == 1 and stored.row_stride == job.reals_per_element:
        flip(&stored)
    cdef index length = stored.columns * job.reals_per_element
    for i in range(stored.rows):
        line, sums, others, j = <real*>stored.data + i * stored.row_stride, splat(0), splat(0), 0
        while j + 2 * WIDTH <= length:
            sums, others, j = sums + absolute(load(line + j)), others + absolute(load(line + j + WIDTH)), j + 2 * WIDTH
        while j < length:
            sums, j = sums + absolute(load_first(line + j, lanes_in(length - j))), j + WIDTH
        total = sum_lanes(sums + others)
        if total != total:
            return INFINITY
        largest = max(largest, total)
    return largest


cdef void fill_matrix(Stack matrix, int reals, real value) noexcept nogil:
    cdef Stack stored = as_stored(&matrix, reals)
    cdef index i
    for i in range(stored.rows):
        fill_line(<real*>stored.data + i * stored.row_stride, value, stored.columns * reals)


cdef void record_info(Job* job, Stack* stacks, index matrix, int info) noexcept nogil:
    """The rest of `report`. Most calls never get here, so the array of codes is made only now."""
    cdef Stack* positions = &stacks[job.signature.count]
    cdef int* codes = replace_pointer(&job.info, NULL, NULL)
    cdef int* made
    cdef int slot
    if codes == NULL:
        made = <int*>calloc(job.count, sizeof(int))
        codes = replace_pointer(&job.info, NULL, made)
        free(made if codes else NULL)
        codes = codes if codes else made
    if codes:
        codes[<size_t>positions.data + matrix * positions.step] = info
    set_flag(&job.saw_warning if info < 0 else &job.saw_failure)
    for slot in range(job.signature.inputs, job.signature.count if info > 0 else 0):
        core = &job.signature.cores[slot]
        if core.element == COMPUTED or core.element == REAL:
            fill_matrix(matrix_at(job, &stacks[slot], matrix), reals_in(core, job.reals_per_element), <real>NAN)


cdef void copy_triangle(Job* job, Stack source, Stack target, bint lower) noexcept nogil:
    """Copies one triangle to a matrix that is stored the same way, and zeroes the other. It checks as the job says."""
    cdef bint leading = lower == by_rows(&source, job.reals_per_element)
    source, target = as_stored(&source, job.reals_per_element), as_stored(&target, job.reals_per_element)
    cdef index length = source.columns * job.reals_per_element, i, split
    cdef real* original
    cdef real* copy
    cdef vec taint = splat(0)
    for i in range(source.rows):
        original, copy = <real*>source.data + i * source.row_stride, <real*>target.data + i * target.row_stride
        if job.check_finite:
            taint = nan_unless_finite(original, length, taint)
        split = (i + leading) * job.reals_per_element
        if leading:
            copy_line(copy, original, split)
            fill_line(copy + split, 0, length - split)
        else:
            fill_line(copy, 0, split)
            copy_line(copy + split, original + split, length - split)
    if sum_lanes(taint) != 0:
        set_flag(&job.saw_nonfinite)

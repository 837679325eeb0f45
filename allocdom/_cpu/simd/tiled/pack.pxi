# Kernels that only move or look at data.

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


cdef inline void transpose_corner(
    real* target, index target_stride, const real* source, index source_stride, int rows, int columns, int lanes,
    int size,
) noexcept nogil:
    cdef vec square[WIDTH]
    cdef int j
    load_transposed(square, size, source, source_stride, rows, columns)
    for j in range(size):
        if j < columns:
            store_first(target + j * target_stride, square[j], lanes)


cdef void transpose_whole(real* target, index target_stride, const real* source, index source_stride) noexcept nogil:
    """Not inlined: in a loop, the compiler would keep a pointer for each line, and run out of registers."""
    cdef vec square[WIDTH]
    load_transposed(square, WIDTH, source, source_stride, WIDTH, WIDTH)
    store_square(target, target_stride, square, WIDTH, WIDTH)


cdef void transpose_edge(
    real* target, index target_stride, const real* source, index source_stride, int rows, int columns, int lanes
) noexcept nogil:
    """Writes `lanes` numbers of each line."""
    if WIDTH > 4 and max(rows, columns) <= 4:
        transpose_corner(target, target_stride, source, source_stride, rows, columns, lanes, 4)
    elif WIDTH > 8 and max(rows, columns) <= 8:
        transpose_corner(target, target_stride, source, source_stride, rows, columns, lanes, 8)
    else:
        transpose_corner(target, target_stride, source, source_stride, rows, columns, lanes, WIDTH)


cdef inline void transpose(
    real* target, index target_stride, const real* source, index source_stride, index rows, index columns,
    bint padded_target,
) noexcept nogil:
    """Writes a source of `rows` contiguous rows as `columns` contiguous rows, which may have room for whole vectors."""
    cdef index i = 0, j
    cdef int height, width
    while i < rows:
        height, j = lanes_in(rows - i), 0
        while j < columns:
            width = lanes_in(columns - j)
            if height == width == WIDTH:
                transpose_whole(target + j * target_stride + i, target_stride, source + j, source_stride)
            else:
                transpose_edge(
                    target + j * target_stride + i, target_stride, source + j, source_stride, height, width,
                    WIDTH if padded_target else height,
                )
            j += WIDTH
        i, source = i + WIDTH, source + WIDTH * source_stride


cdef void transpose_complex(real* target, index target_stride, const real* source, Stack* by_columns) noexcept nogil:
    """Each line stands twice in the square, so that the exchanges of two lanes and more transpose it."""
    cdef vec square[WIDTH]
    cdef index stride = by_columns.column_stride, rows = 2 * by_columns.rows, columns = 2 * by_columns.columns
    cdef index i = 0, j
    cdef int height, width, line
    while i < rows:
        height, j = lanes_in(rows - i), 0
        while j < columns:
            width = lanes_in(columns - j)
            for line in range(<int>WIDTH):
                square[line] = load_first(source + ((j + min(line, width - 1)) >> 1) * stride + i, height)
            exchange_blocks(square, WIDTH, 2)
            exchange_blocks(square, WIDTH, 4)
            exchange_blocks(square, WIDTH, 8)
            for line in range(<int>WIDTH // 2):
                if 2 * line < height:
                    store_first(target + (i // 2 + line) * target_stride + j, square[2 * line], width)
            j += WIDTH
        i += WIDTH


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


cdef void deinterleave(real* target, Stack* source, index count) noexcept nogil:
    """From a batch whose matrices are one number apart, as in Fortran order, to packed matrices by rows."""
    cdef index offsets[WIDTH]
    cdef vec square[WIDTH]
    cdef index size = source.rows * source.columns, done = 0, row = 0, column = 0, first
    cdef real* origin = <real*>source.data
    cdef int i
    while done < size:
        for i in range(<int>WIDTH):
            offsets[i] = row * source.row_stride + column * source.column_stride
            if done + i + 1 < size:
                column += 1
                if column == source.columns:
                    row, column = row + 1, 0
        first = 0
        while first < count:
            for i in range(<int>WIDTH):
                square[i] = load_first(origin + offsets[i] + first, lanes_in(count - first))
            transpose_square(square, WIDTH)
            store_square(target + first * size + done, size, square, lanes_in(count - first), lanes_in(size - done))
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
    cdef index i, _
    if is_interleaved(&source, job.reals_per_element) and count > 1:
        deinterleave(copy, &source, count)
        return
    for _ in range(count):
        if by_rows(&source, job.reals_per_element):
            for i in range(source.rows):
                copy_line(
                    copy + i * target.row_stride, origin + i * source.row_stride, source.columns * job.reals_per_element
                )
        elif job.reals_per_element == 2 and source.row_stride == 2 and source.rows * source.columns > WIDTH:
            transpose_complex(copy, target.row_stride, origin, &source)
        elif job.reals_per_element == 2:
            copy_strided(copy, target.row_stride, origin, source, 2)
        elif source.row_stride == 1 and source.rows * source.columns > 2 * WIDTH:
            transpose(copy, target.row_stride, origin, source.column_stride, source.columns, source.rows, False)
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


cdef inline void scan_matrix(Job* job, Stack matrix) noexcept nogil:
    if job.check_finite:
        scan(job, &matrix, 1, NULL)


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

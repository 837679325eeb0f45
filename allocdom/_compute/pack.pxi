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


cdef void transpose(
    real* target, index target_stride, const real* source, index source_stride, index rows, index columns
) noexcept nogil:
    """Writes a source of `rows` contiguous rows as `columns` contiguous rows."""
    cdef vec square[WIDTH]
    cdef index i = 0, j
    cdef int height, width
    while i < rows:
        height = lanes_in(rows - i)
        j = 0
        while j < columns:
            width = lanes_in(columns - j)
            if height == WIDTH and width == WIDTH:
                load_transposed(square, source + i * source_stride + j, source_stride, WIDTH, WIDTH)
                store_square(target + j * target_stride + i, target_stride, square, WIDTH, WIDTH)
            else:
                load_transposed(square, source + i * source_stride + j, source_stride, height, width)
                store_square(target + j * target_stride + i, target_stride, square, width, height)
            j += WIDTH
        i += WIDTH


cdef inline void copy_strided(real* target, index target_row, const real* source, Stack* stack, int parts) noexcept nogil:
    cdef index i, j
    cdef int part
    for i in range(stack.rows):
        for j in range(stack.columns):
            for part in range(parts):
                target[i * target_row + j * parts + part] = source[i * stack.row_stride + j * stack.column_stride + part]


cdef void pack(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Copies stacks[0], with any strides, to stacks[1], which is stored by rows or by columns."""
    cdef Stack source = stacks[0], target = stacks[1]
    if not by_rows(&target, job.parts):
        flip(&source)
        flip(&target)
    cdef real* origin = <real*>source.data
    cdef real* copy = <real*>target.data
    cdef index i, _
    if job.parts == 1 and source.step == 1 and count > 1:  # a whole batch in Fortran order
        for i in range(source.rows):
            transpose(
                copy + i * target.row_stride, target.step, origin + i * source.row_stride, source.column_stride,
                source.columns, count,
            )
        return
    for _ in range(count):
        if by_rows(&source, job.parts):
            for i in range(source.rows):
                copy_line(copy + i * target.row_stride, origin + i * source.row_stride, source.columns * job.parts)
        elif job.parts == 2:
            copy_strided(copy, target.row_stride, origin, &source, 2)
        elif source.row_stride == 1 and source.rows * source.columns > 2 * WIDTH:
            transpose(copy, target.row_stride, origin, source.column_stride, source.columns, source.rows)
        else:
            copy_strided(copy, target.row_stride, origin, &source, 1)
        origin += source.step
        copy += target.step


cdef inline vec taint_of(const real* line, index length, vec taint) noexcept nogil:
    """Adds zero for each finite number, and NaN for any other."""
    cdef vec zero = splat(0), second = zero, third = zero, fourth = zero
    cdef index i = 0
    while i + 4 * WIDTH <= length:
        taint += load(line + i) * zero
        second += load(line + i + WIDTH) * zero
        third += load(line + i + 2 * WIDTH) * zero
        fourth += load(line + i + 3 * WIDTH) * zero
        i += 4 * WIDTH
    while i < length:
        second += load_first(line + i, lanes_in(length - i)) * zero
        i += WIDTH
    return taint + (second + (third + fourth))


cdef void scan(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Notes whether stacks[0] holds anything that is not finite."""
    cdef Stack stored = as_stored(stacks, job.parts)
    cdef index length = stored.columns * job.parts, lines = stored.rows, matrix, i
    cdef vec taint = splat(0)
    if stored.row_stride == length or lines == 1:
        length, lines = length * lines, 1
        if stored.step == length:
            length, count = length * count, 1
    for matrix in range(count if stored.step else 1):
        for i in range(lines):
            taint = taint_of(<real*>stored.data + matrix * stored.step + i * stored.row_stride, length, taint)
    if sum_lanes(taint) != 0:
        job.saw_nonfinite = True


cdef void fill_matrix(Stack* stack, index matrix, int parts, real value) noexcept nogil:
    cdef Stack stored = as_stored(stack, parts)
    cdef index i
    for i in range(stored.rows):
        fill_line(<real*>stored.data + matrix * stored.step + i * stored.row_stride, value, stored.columns * parts)


cdef void copy_triangle(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Copies the job's triangle of one matrix from stacks[0] to stacks[1], stored the same way. Zeroes the other."""
    cdef Stack source = as_stored(&stacks[0], job.parts), target = as_stored(&stacks[1], job.parts)
    cdef bint leading = job.lower == by_rows(&stacks[0], job.parts)
    cdef index length = source.columns * job.parts, i, split
    cdef real* original
    cdef real* copy
    cdef vec taint = splat(0)
    for i in range(source.rows):
        original, copy = <real*>source.data + i * source.row_stride, <real*>target.data + i * target.row_stride
        if job.check_finite:
            taint = taint_of(original, length, taint)
        split = (i + leading) * job.parts
        if leading:
            copy_line(copy, original, split)
            fill_line(copy + split, 0, length - split)
        else:
            fill_line(copy, 0, split)
            copy_line(copy + split, original + split, length - split)
    if sum_lanes(taint) != 0:
        job.saw_nonfinite = True

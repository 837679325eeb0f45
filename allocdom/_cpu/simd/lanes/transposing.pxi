# Between matrices as they are stored and their form in lanes, where each vector has one element of every matrix.

# A stack as runs of contiguous real numbers. In lanes, `gap` vectors follow each run.
cdef struct Lines:
    real* data
    index count, length  # of the lines in one matrix
    index stride, step   # between lines, and between matrices
    index gap


cdef inline Lines lines_of(Stack* stack, int reals, index gap) noexcept nogil:
    """`gap` counts elements. Lines that follow one another, here and in lanes, are taken as one."""
    cdef Stack stored = as_stored(stack, reals)
    cdef index length = stored.columns * reals, count = stored.rows
    if stored.row_stride == length and not gap:
        length, count = length * count, 1
    return Lines(<real*>stored.data, count, length, stored.row_stride, stored.step, gap * reals)


cdef inline vec load_square(vec* lanes, real* source, index step, int matrices, int length) noexcept nogil:
    cdef vec square[WIDTH]
    cdef int i
    load_transposed(square, WIDTH, source, step, matrices, length)
    cdef vec taint = square[0] * splat(0)
    lanes[0] = square[0]
    for i in range(1, <int>WIDTH):
        lanes[i] = square[i]
        taint += square[i] * splat(0)
    return taint


cdef inline vec load_lines(vec* lanes, Lines* lines, index first, int matrices) noexcept nogil:
    """Returns zeros if all numbers are finite. Spare lanes repeat the last matrix.

    Up to WIDTH vectors past the end are overwritten.
    """
    cdef index length = lines.length, step = lines.step, _line, j
    cdef real* line = lines.data + first * step
    cdef vec taint = splat(0)
    for _line in range(lines.count):
        j = 0
        while j + WIDTH <= length:
            taint += load_square(lanes + j, line + j, step, matrices, WIDTH)
            j += WIDTH
        if j < length:
            taint += load_square(lanes + j, line + j, step, matrices, length - j)
        for j in range(lines.gap):
            lanes[length + j] = splat(0)
        lanes, line = lanes + length + lines.gap, line + lines.stride
    return taint


cdef inline void unload_square(vec* square, vec* lanes) noexcept nogil:
    cdef int i
    for i in range(<int>WIDTH):
        square[i] = lanes[i]
    transpose_square(square, WIDTH)


cdef inline void store_lines(vec* lanes, Lines* lines, index first, int matrices) noexcept nogil:
    """Only AVX-512 stores part of a vector fast, so whole vectors overlap where they can."""
    cdef index length = lines.length, step = lines.step, _line, j
    cdef real* line = lines.data + first * step
    cdef vec square[WIDTH]
    cdef int i
    for _line in range(lines.count):
        if length >= WIDTH:
            j = 0
            while j < length:
                j = min(j, length - WIDTH)
                unload_square(square, lanes + j)
                store_square(line + j, step, square, matrices, WIDTH)
                j += WIDTH
        else:
            unload_square(square, lanes)
            for i in range(<int>WIDTH):
                if step == length and WIDTH <= (matrices - i) * length:  # The next matrices overwrite the excess.
                    store(line + i * step, square[i])
                elif i < matrices:
                    store_first(line + i * step, square[i], length)
        lanes, line = lanes + length + lines.gap, line + lines.stride


cdef vec load_lanes(vec* lanes, Lines* lines, index first, int matrices) noexcept nogil:
    if matrices == WIDTH:  # As a constant, it saves a test for each vector.
        return load_lines(lanes, lines, first, WIDTH)
    return load_lines(lanes, lines, first, matrices)


cdef void store_lanes(vec* lanes, Lines* lines, index first, int matrices) noexcept nogil:
    if matrices == WIDTH:
        store_lines(lanes, lines, first, WIDTH)
    else:
        store_lines(lanes, lines, first, matrices)

# Between matrices as they are stored and their form in lanes, where each vector has one element of every matrix.

cdef inline void move_lanes(
    vec* lanes, int gap, Stack* stack, int reals, index first, int count, bint inward
) noexcept nogil:
    """Between `count` matrices of the stack, from `first` on, and lanes with `gap` elements after each line."""
    cdef Stack stored = as_stored(stack, reals)
    cdef real* line = <real*>stored.data + first * stored.step
    cdef index length = stored.columns * reals, lines = stored.rows, _line, j
    cdef vec square[WIDTH]
    cdef int i
    if stored.row_stride == length and not gap:
        length, lines = length * lines, 1
    for _line in range(lines):
        j = 0
        while j < length:
            if inward:
                load_transposed(square, WIDTH, line + j, stored.step, count, lanes_in(length - j))
                for i in range(<int>WIDTH):
                    lanes[j + i] = square[i]
            else:
                for i in range(<int>WIDTH):
                    square[i] = lanes[j + i]
                transpose_square(square, WIDTH)
                store_square(line + j, stored.step, square, count, lanes_in(length - j))
            j += WIDTH
        for i in range(gap * reals if inward else 0):
            lanes[length + i] = splat(0)
        lanes += length + gap * reals
        line += stored.row_stride


cdef void load_lanes(vec* lanes, int gap, Stack* stack, int reals, index first, int count) noexcept nogil:
    """Spare lanes repeat the last matrix. Up to WIDTH vectors past the end are overwritten."""
    if count == WIDTH:
        move_lanes(lanes, gap, stack, reals, first, WIDTH, True)
    else:
        move_lanes(lanes, gap, stack, reals, first, count, True)


cdef void store_lanes(vec* lanes, int gap, Stack* stack, int reals, index first, int count) noexcept nogil:
    if count == WIDTH:
        move_lanes(lanes, gap, stack, reals, first, WIDTH, False)
    else:
        move_lanes(lanes, gap, stack, reals, first, count, False)

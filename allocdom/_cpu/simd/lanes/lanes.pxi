# Across a batch: one matrix in each lane, so that an algorithm reads like its scalar form.

cdef enum:
    MOST_GROUPS = 4

cdef struct cvec:
    vec re
    vec im

ctypedef fused number:
    vec
    cvec

# Up to WIDTH matrices, interleaved. Strides count `number`s.
cdef struct Lanes:
    void* data
    index row, column


cdef inline number less_product(number total, number a, number b, bint conjugate_b) noexcept nogil:
    """total - a * b."""
    if number is vec:
        return total - a * b
    else:
        if conjugate_b:
            b.im = -b.im
        return cvec(total.re - a.re * b.re + a.im * b.im, total.im - a.re * b.im - a.im * b.re)


cdef inline number scaled(number a, vec factor) noexcept nogil:
    if number is vec:
        return a * factor
    else:
        return cvec(a.re * factor, a.im * factor)


cdef inline vec real_part(number a) noexcept nogil:
    if number is vec:
        return a
    else:
        return a.re


cdef inline void set_real(number* target, vec value) noexcept nogil:
    if number is vec:
        target[0] = value
    else:
        target[0] = cvec(value, splat(0))


cdef inline Lanes lanes_like(Stack* stack, int reals, void* memory, int gap) noexcept nogil:
    """`gap` numbers follow each line."""
    if by_rows(stack, reals):
        return Lanes(memory, stack.columns + gap, 1)
    return Lanes(memory, 1, stack.rows + gap)


cdef inline Lanes transposed(Lanes a) noexcept nogil:
    return Lanes(a.data, a.column, a.row)


cdef inline void move_lanes(
    vec* lanes, int gap, Stack* stack, int reals, index first, int count, bint inward
) noexcept nogil:
    """Between `count` matrices of the stack, from `first` on, and their interleaved form."""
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


cdef void load_interleaved(Lanes lanes, int gap, Stack source, index first, int count) noexcept nogil:
    """From a real batch whose matrices are one number apart, as in Fortran order, which needs no transposition."""
    cdef vec* target = <vec*>lanes.data
    cdef real* line
    cdef index i, j
    for i in range(source.rows * gap):
        target[(i + 1) * (source.rows + gap) - 1] = splat(0)
    if source.row_stride < source.column_stride:
        flip(&source)
        lanes = transposed(lanes)
    for i in range(source.rows):
        line = <real*>source.data + first + i * source.row_stride
        for j in range(source.columns):
            prefetch(line + 2 * WIDTH)
            target[i * lanes.row + j * lanes.column] = (
                load(line) if count == WIDTH else load_or(line, count, splat(line[count - 1]))
            )
            line += source.column_stride


cdef void gather(Job* job, Lanes lanes, int gap, Stack* stack, index first, index count) noexcept nogil:
    """The group from `first`, of a stack of `count`, checked if the job says so.

    Unless it is interleaved already, the stack is stored like the lanes. Spare lanes repeat the last matrix.
    Up to WIDTH vectors past the end of the lanes are overwritten. Only square matrices may have a `gap`, of 1.
    """
    cdef void* memory = lanes.data
    if is_interleaved(stack, job.reals_per_element):
        load_interleaved(lanes, gap, stack[0], first, lanes_in(count - first))
    elif first + WIDTH <= count:
        move_lanes(<vec*>memory, gap, stack, job.reals_per_element, first, WIDTH, True)
    else:
        move_lanes(<vec*>memory, gap, stack, job.reals_per_element, first, count - first, True)
    if job.check_finite:
        if sum_lanes(
            nan_unless_finite(
                <real*>memory, (stack.rows + gap) * stack.columns * job.reals_per_element * WIDTH, splat(0)
            )
        ) != 0:
            job.saw_nonfinite = True


cdef void scatter(Job* job, void* memory, int gap, Stack* stack, index first, index count) noexcept nogil:
    if first + WIDTH <= count:
        move_lanes(<vec*>memory, gap, stack, job.reals_per_element, first, WIDTH, False)
    else:
        move_lanes(<vec*>memory, gap, stack, job.reals_per_element, first, count - first, False)


cdef inline int groups_for(index vectors, index count) noexcept nogil:
    """How many groups to advance in turn, so that one's divisions overlap another's, within the first cache."""
    return max(1, min(<index>MOST_GROUPS, 256 // vectors, (count + WIDTH - 1) // WIDTH))


cdef inline void prefetch_part(
    Stack* stack, index first, index count, index size, index part, index part_count
) noexcept nogil:
    """Asks for one part of some packed matrices, so that memory works while the arithmetic does."""
    cdef index length = count * size // part_count, i = 0
    cdef real* start = <real*>stack.data + first * size + part * length
    while i < length and stack.step == size:
        prefetch(start + i)
        i += 512 // REAL_BITS


cdef inline void scan_group(Job* job, Stack* stack, index first, index count) noexcept nogil:
    cdef Stack group = stack[0]
    if job.check_finite:
        group.data = <real*>stack.data + first * stack.step
        scan(job, &group, count, NULL)


cdef void report(Job* job, Stack* result, Stack* infos, index matrix, int info) noexcept nogil:
    """Records LAPACK's code for one matrix. A result that failed becomes NaN, so that it cannot pass for good."""
    (<int*>infos.data)[matrix * infos.step] = info
    if info < 0:
        job.saw_doubt = True
    elif info:
        job.saw_failure = True
        fill_matrix(result, matrix, job.reals_per_element, <real>NAN)


cdef inline void report_lanes(Job* job, Stack* result, Stack* infos, index first, int count, vec info) noexcept nogil:
    cdef int lane
    if not any_less(splat(0), absolute(info)):
        for lane in range(count):
            (<int*>infos.data)[(first + lane) * infos.step] = 0
    else:
        for lane in range(count):
            report(job, result, infos, first + lane, <int>lane_of(info, lane))

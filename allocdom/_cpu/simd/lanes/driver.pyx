"""Moves groups of matrices into lanes, hands them to an algorithm, and stores its results."""

from libc.stdint cimport int32_t, int64_t

include "lanes.pxi"
include "transposing.pxi"


cdef inline int gap_of(Lanes* lanes) noexcept nogil:
    return lanes.row - lanes.columns if lanes.column == 1 and lanes.row >= lanes.columns else lanes.column - lanes.rows


cdef inline Lanes lanes_like(Stack* stack, int reals, vec* memory) noexcept nogil:
    """Some lines are padded, so that the elements of a column do not compete for the same cache sets."""
    cdef index rows = stack.rows, columns = stack.columns
    if by_rows(stack, reals):
        return Lanes(memory, rows, columns, columns + (columns % 16 == 0 and columns > 0 and rows >= 16), 1)
    return Lanes(memory, rows, columns, 1, rows + (rows % 16 == 0 and rows > 0 and columns >= 16))


cdef void load_interleaved(Lanes lanes, Stack source, index first, int count) noexcept nogil:
    """From a real batch whose matrices are one number apart, as in Fortran order, which needs no transposition."""
    cdef vec* target = <vec*>lanes.data
    cdef real* line
    cdef index stride = max(lanes.row, lanes.column), i, j
    for i in range(span_of(lanes) // stride if gap_of(&lanes) else 0):
        target[(i + 1) * stride - 1] = splat(0)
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


cdef void load_one(Lanes lanes, Stack* source, int reals, index first) noexcept nogil:
    """Into every lane, from a group of one or from a matrix that the whole batch shares."""
    cdef Stack stored = as_stored(source, reals)
    cdef index length = stored.columns * reals, stride = length + gap_of(&lanes) * reals, i, j
    cdef real* line = <real*>stored.data + first * stored.step
    for i in range(stored.rows):
        for j in range(stride):
            (<vec*>lanes.data)[i * stride + j] = splat(line[i * stored.row_stride + j] if j < length else 0)


cdef void store_one(Lanes lanes, Stack* target, int reals, index first) noexcept nogil:
    cdef Stack stored = as_stored(target, reals)
    cdef index length = stored.columns * reals, stride = length + gap_of(&lanes) * reals, i, j
    cdef real* line = <real*>stored.data + first * stored.step
    for i in range(stored.rows):
        for j in range(length):
            line[i * stored.row_stride + j] = lane_of((<vec*>lanes.data)[i * stride + j], 0)


cdef void move_integers(Group* group, int slot, bint wide, bint inward) noexcept nogil:
    """A vector of them for each matrix. In lanes they are real numbers."""
    cdef Stack stack = group.stacks[slot]
    cdef real* lanes = <real*>group.operands[slot].data
    cdef index i, at
    cdef int lane
    for lane in range(WIDTH if inward else group.count):
        at = (group.first + min(lane, group.count - 1)) * stack.step
        for i in range(stack.rows):
            if inward:
                lanes[i * WIDTH + lane] = (<int64_t*>stack.data)[at] if wide else (<int32_t*>stack.data)[at]
            elif wide:
                (<int64_t*>stack.data)[at] = <int64_t>lanes[i * WIDTH + lane]
            else:
                (<int32_t*>stack.data)[at] = <int32_t>lanes[i * WIDTH + lane]
            at += stack.row_stride


cdef void store_doubles(Group* group, int slot, int reals) noexcept nogil:
    cdef vec* lanes = <vec*>group.operands[slot].data
    cdef index step = group.stacks[slot].step
    cdef double* target = <double*>group.stacks[slot].data + group.first * step
    cdef bint extreme = any_less(splat(MAX_EXPONENT - 32), absolute(lanes[reals]))
    cdef vec values
    cdef int lane, part
    for part in range(reals):
        values = lanes[part] * power_of_two(lanes[reals])
        if REAL_BITS == 64 and step == 1 and not extreme:
            store_first(<real*>target, values, group.count)
            continue
        for lane in range(group.count):
            if extreme:
                target[lane * step + part] = ldexp(lane_of(lanes[part], lane), <int>lane_of(lanes[reals], lane))
            else:
                target[lane * step + part] = lane_of(values, lane)


cdef void load_input(Job* job, Group* group, int slot) noexcept nogil:
    cdef Core* core = &job.signature.cores[slot]
    cdef Lanes* lanes = &group.operands[slot]
    cdef Stack* stack = &group.stacks[slot]
    cdef int reals = reals_in(core, job.reals_per_element)
    if core.element >= INT32:
        move_integers(group, slot, core.element == INT64, True)
        return
    if is_interleaved(stack, reals):
        load_interleaved(lanes[0], stack[0], group.first, group.count)
    elif group.count == 1 or stack.step == 0:
        load_one(lanes[0], stack, reals, group.first)
    else:
        load_lanes(<vec*>lanes.data, gap_of(lanes), stack, reals, group.first, group.count)
    if job.check_finite and stack.columns:
        if sum_lanes(nan_unless_finite(<real*>lanes.data, span_of(lanes[0]) * reals * WIDTH, splat(0))) != 0:
            set_flag(&job.saw_nonfinite)


cdef inline void store_output(Job* job, Group* group, int slot) noexcept nogil:
    cdef Core* core = &job.signature.cores[slot]
    cdef Lanes* lanes = &group.operands[slot]
    cdef Stack* stack = &group.stacks[slot]
    cdef int reals = reals_in(core, job.reals_per_element)
    if core.element >= INT32:
        move_integers(group, slot, core.element == INT64, False)
    elif core.element == DOUBLE:
        store_doubles(group, slot, reals)
    elif stack.step == 1 and stack.rows * stack.columns * reals == 1:
        store_first(<real*>stack.data + group.first, (<vec*>lanes.data)[0], group.count)
    elif group.count == 1:
        store_one(lanes[0], stack, reals, group.first)
    else:
        store_lanes(<vec*>lanes.data, gap_of(lanes), stack, reals, group.first, group.count)


cdef inline vec* lay_out(Job* job, Group* group, Stack* stacks, vec* memory) noexcept nogil:
    """Returns the end of the group's memory. Loading runs past an input's end, so inputs come first and in order."""
    cdef Signature* signature = job.signature
    cdef Lanes lanes
    cdef int slot, reals
    group.stacks, group.load_again = stacks, load_input
    for slot in range(signature.count):
        if job.lanes.in_place and slot == signature.inputs:
            group.operands[slot] = group.operands[signature.twin]
            continue
        reals = reals_in(&signature.cores[slot], job.reals_per_element)
        lanes = lanes_like(
            &stacks[signature.inputs if job.lanes.in_place and slot == signature.twin else slot], reals, memory
        )
        group.operands[slot] = lanes
        memory += max(lanes.rows * lanes.row, lanes.columns * lanes.column) * reals
        memory += signature.cores[slot].element == DOUBLE  # for the exponent
    group.scratch = memory
    return memory + job.lanes.scratch


cdef void run_lanes(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef Group groups[MOST_GROUPS]
    cdef Group* group
    cdef vec* memory = <vec*>workspace
    cdef int inputs = job.signature.inputs, operands = job.signature.count, filled, g, slot, lane
    cdef int most = min(<index>job.lanes.groups, (count + WIDTH - 1) // WIDTH)
    cdef index first = 0
    for g in range(most):
        memory = lay_out(job, &groups[g], stacks, memory)
    while first < count:
        filled = 0
        while filled < most and first < count:
            group = &groups[filled]
            group.first, group.count, group.info = first, lanes_in(count - first), splat(0)
            for slot in range(inputs):
                load_input(job, group, slot)
            first, filled = first + WIDTH, filled + 1
        (<Algorithm>job.lanes.algorithm)(job, groups, filled)
        for g in range(filled):
            group = &groups[g]
            for slot in range(inputs, operands):
                store_output(job, group, slot)
            for lane in range(group.count if any_less(splat(0), absolute(group.info)) else 0):
                report(job, stacks, group.first + lane, <int>lane_of(group.info, lane))


entry = PyCapsule_New(<void*>run_lanes, NULL, NULL)

"""Moves groups of matrices into lanes, hands them to an algorithm, and stores its results."""

from libc.stdint cimport int32_t, int64_t

include "lanes.pxi"
include "transposing.pxi"

# The ways between an operand's memory and its lanes.
cdef enum Route:
    TRANSPOSED
    INTERLEAVED  # Its matrices are one real number apart, as in Fortran order.
    ONE_MATRIX   # There is only one, or the whole batch shares it.
    INTEGERS
    DOUBLES

# One operand, as all groups of a run see it.
cdef struct Port:
    Route route
    Lines lines
    Stack* stack
    int reals
    bint wide  # Its integers have 64 bits.


cdef inline int gap_of(Lanes* lanes) noexcept nogil:
    return lanes.row - lanes.columns if lanes.column == 1 and lanes.row >= lanes.columns else lanes.column - lanes.rows


cdef inline Lanes lanes_like(Stack* stack, int reals, vec* memory) noexcept nogil:
    """Some lines are padded, so that the elements of a column do not compete for the same cache sets."""
    cdef index rows = stack.rows, columns = stack.columns
    if by_rows(stack, reals):
        return Lanes(memory, rows, columns, columns + (columns % 16 == 0 and columns > 0 and rows >= 16), 1)
    return Lanes(memory, rows, columns, 1, rows + (rows % 16 == 0 and rows > 0 and columns >= 16))


cdef inline vec load_interleaved_line(
    vec* target, index step, real* source, index stride, index length, int count
) noexcept nogil:
    cdef vec taint = splat(0), value
    cdef index _
    for _ in range(length):
        prefetch(source + 4 * WIDTH)
        target[0] = value = load(source) if count == WIDTH else load_or(source, count, splat(source[count - 1]))
        target, source, taint = target + step, source + stride, taint + value * splat(0)
    return taint


cdef vec load_interleaved(Lanes* lanes, Stack* source, index first, int count) noexcept nogil:
    """Like the other loads, it returns zeros if all numbers are finite."""
    cdef vec* target = <vec*>lanes.data
    cdef real* origin = <real*>source.data + first
    cdef vec taint = splat(0)
    cdef index stride = max(lanes.row, lanes.column), i
    cdef index row = lanes.row, column = lanes.column, down = source.row_stride, along = source.column_stride
    cdef index rows = source.rows, columns = source.columns
    for i in range(span_of(lanes[0]) // stride if gap_of(lanes) else 0):
        target[(i + 1) * stride - 1] = splat(0)
    if columns == 1 or down < along and rows > 1:
        rows, columns, row, column, down, along = columns, rows, column, row, along, down
    for i in range(rows):
        if count == WIDTH:
            taint += load_interleaved_line(target + i * row, column, origin + i * down, along, columns, WIDTH)
        else:
            taint += load_interleaved_line(target + i * row, column, origin + i * down, along, columns, count)
    return taint


cdef inline vec load_one(vec* lanes, Lines lines, index first) noexcept nogil:
    """Into every lane."""
    cdef real* line = lines.data + first * lines.step
    cdef vec taint = splat(0)
    cdef index _line, j
    for _line in range(lines.count):
        for j in range(lines.length):
            lanes[j] = splat(line[j])
        for j in range(lines.gap):
            lanes[lines.length + j] = splat(0)
        taint = nan_unless_finite(line, lines.length, taint)
        lanes, line = lanes + lines.length + lines.gap, line + lines.stride
    return taint


cdef inline void store_one(vec* lanes, Lines lines, index first) noexcept nogil:
    cdef real* line = lines.data + first * lines.step
    cdef index _line, j
    for _line in range(lines.count):
        for j in range(lines.length):
            line[j] = lane_of(lanes[j], 0)
        lanes, line = lanes + lines.length + lines.gap, line + lines.stride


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


cdef inline void open_port(Port* port, Job* job, Group* group, int slot, index count) noexcept nogil:
    cdef Core* core = &job.signature.cores[slot]
    cdef Stack* stack = &group.stacks[slot]
    port.stack, port.reals, port.wide = stack, reals_in(core, job.reals_per_element), core.element == INT64
    port.lines = lines_of(stack, port.reals, gap_of(&group.operands[slot]))
    if core.element >= DOUBLE:
        port.route = DOUBLES if core.element == DOUBLE else INTEGERS
    elif is_interleaved(stack, port.reals) and (slot < job.signature.inputs or stack.rows * stack.columns == 1):
        port.route = INTERLEAVED
    else:
        port.route = ONE_MATRIX if count == 1 or stack.step == 0 else TRANSPOSED


cdef inline vec load_input(Port* port, Group* group, int slot) noexcept nogil:
    cdef vec* lanes = <vec*>group.operands[slot].data
    if port.route == TRANSPOSED:
        return load_lanes(lanes, &port.lines, group.first, group.count)
    if port.route == INTERLEAVED:
        return load_interleaved(&group.operands[slot], port.stack, group.first, group.count)
    if port.route == ONE_MATRIX:
        return load_one(lanes, port.lines, group.first)
    move_integers(group, slot, port.wide, True)
    return splat(0)


cdef inline void store_output(Port* port, Group* group, int slot) noexcept nogil:
    cdef vec* lanes = <vec*>group.operands[slot].data
    if port.route == TRANSPOSED:
        store_lanes(lanes, &port.lines, group.first, group.count)
    elif port.route == INTERLEAVED:
        store_first(port.lines.data + group.first, lanes[0], group.count)
    elif port.route == ONE_MATRIX:
        store_one(lanes, port.lines, group.first)
    elif port.route == DOUBLES:
        store_doubles(group, slot, port.reals)
    else:
        move_integers(group, slot, port.wide, False)


cdef inline vec* lay_out(Job* job, Group* group, Stack* stacks, vec* memory) noexcept nogil:
    """Returns the end of the group's memory. Loading runs past an input's end, so inputs come first and in order."""
    cdef Signature* signature = job.signature
    cdef Lanes lanes
    cdef int slot, reals
    group.stacks = stacks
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
    cdef Port ports[MAX_OPERANDS]
    cdef Group* group
    cdef vec taint = splat(0)
    cdef vec* memory = <vec*>workspace
    cdef int inputs = job.signature.inputs, operands = job.signature.count, filled, g, slot, lane
    cdef int most = min(<index>job.lanes.groups, (count + WIDTH - 1) // WIDTH)
    cdef index first = 0
    for g in range(most):
        memory = lay_out(job, &groups[g], stacks, memory)
    for slot in range(operands if most else 0):
        open_port(&ports[slot], job, groups, slot, count)
    while first < count:
        filled = 0
        while filled < most and first < count:
            group = &groups[filled]
            group.first, group.count, group.info = first, lanes_in(count - first), splat(0)
            for slot in range(inputs):
                taint += load_input(&ports[slot], group, slot)
            first, filled = first + WIDTH, filled + 1
        (<Algorithm>job.lanes.algorithm)(job, groups, filled)
        for g in range(filled):
            group = &groups[g]
            for slot in range(inputs, operands):
                store_output(&ports[slot], group, slot)
            for lane in range(group.count if any_less(splat(0), absolute(group.info)) else 0):
                report(job, stacks, group.first + lane, <int>lane_of(group.info, lane))
    if job.check_finite and sum_lanes(taint) != 0:
        set_flag(&job.saw_nonfinite)


entry = PyCapsule_New(<void*>run_lanes, NULL, NULL)

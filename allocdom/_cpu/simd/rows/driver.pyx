"""Fused kernels on contiguous rows. The target may be the source."""

from allocdom._cpu.options.rows cimport *  # no-cython-lint

include "../vectors.pxi"
include "../lanes/transposing.pxi"
include "elementary.pxi"
include "float16.pxi"
include "softmax.pxi"
include "norms.pxi"


cdef enum:
    SHORT_ROW = 24  # up to this length, each lane takes a row


cdef inline vec activated(vec x, int function) noexcept nogil:
    if function == RELU:
        return if_less(x, splat(0), splat(0), x)
    if function == SILU:
        return times_sigmoid(x, x)
    return gelu_exact(x) if function == GELU else gelu_tanh(x)


cdef inline void activate(real* target, const real* source, index length, int function) noexcept nogil:
    cdef index i = 0
    cdef vec values[4]
    cdef int v
    while i + 4 * WIDTH <= length:  # Four chains at once, because each is long and the processor looks little ahead.
        for v in range(4):
            values[v] = activated(load(source + i + v * WIDTH), function)
        for v in range(4):
            store(target + i + v * WIDTH, values[v])
        i += 4 * WIDTH
    while i < length:
        store_first(target + i, activated(load_first(source + i, lanes_in(length - i)), function), lanes_in(length - i))
        i += WIDTH


cdef void transform_whole_rows(Rows* rows, char* target, char* source, index count) noexcept nogil:
    if rows.function == SOFTMAX:
        softmax_rows(rows, target, source, count)
    else:
        normalize_rows(rows, target, source, count)


cdef void transform_row(Rows* rows, real* target, const real* source, index length) noexcept nogil:
    if rows.function >= SOFTMAX:
        transform_whole_rows(rows, <char*>target, <char*>source, 1)
    elif rows.function == RELU:
        activate(target, source, length, RELU)
    elif rows.function == SILU:
        activate(target, source, length, SILU)
    elif rows.function == GELU:
        activate(target, source, length, GELU)
    else:
        activate(target, source, length, GELU_TANH)


cdef void transform_short_rows(Rows* rows, index start, index stop, vec* lanes) noexcept nogil:
    cdef Stack source = Stack(rows.source, 1, rows.length, rows.length, 1, rows.source_stride // <index>sizeof(real))
    cdef Stack target = Stack(rows.target, 1, rows.length, rows.length, 1, rows.target_stride // <index>sizeof(real))
    while start < stop:
        load_lanes(lanes, 0, &source, 1, start, lanes_in(stop - start))
        if rows.function == SOFTMAX:
            softmax_columns(<real*>lanes, <real*>lanes, WIDTH, rows.length, WIDTH)
        else:
            normalize_across(rows, lanes, rows.length)
        store_lanes(lanes, 0, &target, 1, start, lanes_in(stop - start))
        start += WIDTH


cdef void transform_rows(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Rows* rows = <Rows*>context
    cdef index strips = (rows.columns + STRIP - 1) // STRIP, row, length, offset
    cdef char* source
    cdef char* target
    if rows.function >= SOFTMAX and rows.storage == AS_COMPUTED and rows.columns == 1:
        if rows.length <= SHORT_ROW and rows.total >= WIDTH * rows.length:
            transform_short_rows(rows, start, stop, <vec*>workspace)
        elif start < stop:
            source, target = rows.source + start * rows.source_stride, rows.target + start * rows.target_stride
            transform_whole_rows(rows, target, source, stop - start)
        return
    for row in range(start, stop):
        if rows.columns > 1:
            offset = row // strips * rows.length * rows.columns + row % strips * STRIP
            length = min(<index>STRIP, rows.columns - row % strips * STRIP)
            softmax_columns(<real*>rows.target + offset, <real*>rows.source + offset, rows.columns, rows.length, length)
            continue
        source, target = rows.source + row * rows.source_stride, rows.target + row * rows.target_stride
        length = min(rows.length, rows.total - row * rows.length)
        if rows.storage == AS_COMPUTED:
            transform_row(rows, <real*>target, <real*>source, length)
        else:
            widen(<real*>workspace, <uint16_t*>source, length, rows.storage)
            transform_row(rows, <real*>workspace, <real*>workspace, length)
            narrow(<uint16_t*>target, <real*>workspace, length, rows.storage)


entry = PyCapsule_New(<void*>transform_rows, NULL, NULL)

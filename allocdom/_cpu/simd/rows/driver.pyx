"""Fused kernels on contiguous rows. The target may be the source."""

from libc.math cimport sqrt  # no-cython-lint

from allocdom._core.base.system cimport unlikely
from allocdom._cpu.options.rows cimport *  # no-cython-lint

include "../vectors.pxi"
include "../lanes/transposing.pxi"
include "elementary.pxi"
include "float16.pxi"
include "softmax.pxi"
include "norms.pxi"


cdef enum:
    SHORT_ROW = 24  # up to this length, each lane takes a row
    WIDENED_ELEMENTS = 4096


cdef inline void activate_vectors(vec* values, int count, int function) noexcept nogil:
    cdef vec x[4]
    cdef vec arguments[4]
    cdef vec lowest = splat(0)
    cdef int v
    for v in range(count):
        x[v] = values[v]
        if function == RELU:
            values[v] = if_less(x[v], splat(0), splat(0), x[v])
        elif function == GELU:
            values[v] = gelu_exact(x[v])
        else:
            arguments[v] = x[v] if function == SILU else gelu_tanh_argument(x[v])
            values[v], lowest = times_sigmoid(x[v], arguments[v]), smaller(lowest, arguments[v])
    if function in (SILU, GELU_TANH) and unlikely(any_less(lowest, splat(-EXP_LIMIT))):
        for v in range(count):
            values[v] = with_sigmoid_tail(x[v], arguments[v], values[v])


cdef inline void activate(real* target, const real* source, index length, int function) noexcept nogil:
    cdef index i = 0
    cdef vec values[4]
    cdef int v
    while i + 4 * WIDTH <= length:  # Four chains at once, because each is long and the processor looks little ahead.
        for v in range(4):
            values[v] = load(source + i + v * WIDTH)
        activate_vectors(values, 4, function)
        for v in range(4):
            store(target + i + v * WIDTH, values[v])
        i += 4 * WIDTH
    while i < length:
        values[0] = load_first(source + i, lanes_in(length - i))
        activate_vectors(values, 1, function)
        store_first(target + i, values[0], lanes_in(length - i))
        i += WIDTH


cdef void activate_row(real* target, const real* source, index length, int function) noexcept nogil:
    if function == RELU:
        activate(target, source, length, RELU)
    elif function == SILU:
        activate(target, source, length, SILU)
    elif function == GELU:
        activate(target, source, length, GELU)
    else:
        activate(target, source, length, GELU_TANH)


cdef void transform_short_rows(Rows* rows, index start, index stop, vec* lanes) noexcept nogil:
    cdef Lines source = Lines(<real*>rows.source, 1, rows.length, 0, rows.source_stride // <index>sizeof(real), 0)
    cdef Lines target = Lines(<real*>rows.target, 1, rows.length, 0, rows.target_stride // <index>sizeof(real), 0)
    while start < stop:
        load_lanes(lanes, &source, start, lanes_in(stop - start))
        if rows.function == SOFTMAX:
            softmax_columns(<real*>lanes, <real*>lanes, WIDTH, rows.length, WIDTH)
        else:
            normalize_across(rows, lanes, rows.length)
        store_lanes(lanes, &target, start, lanes_in(stop - start))
        start += WIDTH


cdef inline index length_of(Rows* rows, index row) noexcept nogil:
    return min(rows.length, rows.total - row * rows.length)


cdef void transform_halves(Rows* rows, index start, index stop, real* workspace) noexcept nogil:
    """Widens as many rows as stay in the first cache, transforms them there, and narrows them."""
    cdef index step = padded(rows.length, WIDTH), at_once = max(WIDENED_ELEMENTS // step, 1), count, i
    cdef Rows wide = rows[0]
    wide.storage, wide.source, wide.target = AS_COMPUTED, <char*>workspace, <char*>workspace
    wide.source_stride = wide.target_stride = step * sizeof(real)
    while start < stop:
        count, wide.total = min(at_once, stop - start), 0
        for i in range(count):
            stored = <uint16_t*>(rows.source + (start + i) * rows.source_stride)
            widen(workspace + i * step, stored, length_of(rows, start + i), rows.storage)
            wide.total += length_of(rows, start + i)
        transform_rows(&wide, 0, count, workspace + count * step)
        for i in range(count):
            stored = <uint16_t*>(rows.target + (start + i) * rows.target_stride)
            narrow(stored, workspace + i * step, length_of(rows, start + i), rows.storage)
        start += count


cdef void softmax_strips(Rows* rows, index start, index stop) noexcept nogil:
    cdef index strips = (rows.columns + STRIP - 1) // STRIP, strip, offset, width
    for strip in range(start, stop):
        offset = strip // strips * rows.length * rows.columns + strip % strips * STRIP
        width = min(<index>STRIP, rows.columns - strip % strips * STRIP)
        softmax_columns(<real*>rows.target + offset, <real*>rows.source + offset, rows.columns, rows.length, width)


cdef void transform_rows(void* context, index start, index stop, void* workspace) noexcept nogil:
    cdef Rows* rows = <Rows*>context
    cdef char* source = rows.source + start * rows.source_stride
    cdef char* target = rows.target + start * rows.target_stride
    cdef index row
    if start == stop:
        return
    if rows.columns > 1:
        softmax_strips(rows, start, stop)
    elif rows.storage != AS_COMPUTED:
        transform_halves(rows, start, stop, <real*>workspace)
    elif rows.function < SOFTMAX:
        for row in range(start, stop):
            activate_row(<real*>target, <real*>source, length_of(rows, row), rows.function)
            source, target = source + rows.source_stride, target + rows.target_stride
    elif rows.length <= SHORT_ROW and rows.total >= WIDTH * rows.length and has_usual_epsilon(rows):
        transform_short_rows(rows, start, stop, <vec*>workspace)
    elif rows.function == SOFTMAX:
        softmax_rows(rows, target, source, stop - start)
    else:
        normalize_rows(rows, target, source, stop - start)


entry = PyCapsule_New(<void*>transform_rows, NULL, NULL)

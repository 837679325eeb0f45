"""Visits the elements of a few layouts together, a line at a time."""

cimport numpy as cnp
from libc.stdlib cimport labs
from libc.string cimport memcpy

from allocdom._core.base.system cimport atomic_or, cache_aligned
from allocdom._core.base.threads cimport run_items

cnp.import_array()
cnp.import_umath()


cdef extern from "<fenv.h>" nogil:
    enum: FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID
    int fetestexcept(int exceptions)
    int feclearexcept(int exceptions)

cdef extern from "numpy/ufuncobject.h":
    int PyUFunc_GiveFloatingpointErrors(const char* name, int errors) except -1

cdef extern from "numpy/npy_math.h":
    enum: NPY_FPE_DIVIDEBYZERO, NPY_FPE_OVERFLOW, NPY_FPE_UNDERFLOW, NPY_FPE_INVALID

cdef enum:
    REPORTED = FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID
    TILE_BYTES = 8192


cdef void plan_loop(StridedLoop* loop, Layout** layouts, int count) noexcept:
    """In the memory order of the last layout, to whose shape the others must broadcast."""
    cdef Layout* target = layouts[count - 1]
    cdef Axis* axes = loop.axes
    cdef int found = 0, axis, own, place, i
    loop.count, loop.total, loop.exceptions, loop.ndim = count, 1, 0, 1
    axes[0].length = 1
    for i in range(count):
        loop.data[i] = layouts[i].data
        loop.itemsizes[i] = axes[0].strides[i] = layouts[i].itemsize
    for axis in range(target.ndim - 1, -1, -1):
        if target.shape[axis] == 1:
            continue
        place, found = found, found + 1
        while place and labs(axes[place - 1].strides[count - 1]) > labs(target.strides[axis]):
            axes[place] = axes[place - 1]
            place -= 1
        axes[place].length = target.shape[axis]
        loop.total *= target.shape[axis]
        for i in range(count):
            own = axis + layouts[i].ndim - target.ndim
            axes[place].strides[i] = layouts[i].strides[own] if own >= 0 and layouts[i].shape[own] > 1 else 0
    if found > 1:
        loop.ndim = merge_axes(axes, found, count)


cdef inline void advance(StridedLoop* loop, char** data, int axis, Py_ssize_t steps) noexcept nogil:
    cdef int i
    for i in range(loop.count):
        data[i] += steps * loop.axes[axis].strides[i]


cdef inline void loop_over_lines(StridedLoop* loop, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t position[MAX_DIMS]
    cdef char* data[MAX_LOOP_OPERANDS]
    cdef char* given[MAX_LOOP_OPERANDS]
    cdef Py_ssize_t rest = start, length
    cdef int axis, i
    for i in range(loop.count):
        data[i] = loop.data[i]
    for axis in range(loop.ndim):
        position[axis] = 0
        if rest:
            rest, position[axis] = rest // loop.axes[axis].length, rest % loop.axes[axis].length
            advance(loop, data, axis, position[axis])
    while True:
        length = min(loop.axes[0].length - position[0], stop - start)
        start += length
        for i in range(loop.count):
            given[i] = data[i]  # A loop may change what it is given.
        loop.line(given, &length, loop.axes[0].strides, loop.context)
        if start == stop:
            return
        if position[0]:
            advance(loop, data, 0, -position[0])
            position[0] = 0
        axis = 1
        while position[axis] + 1 == loop.axes[axis].length:
            advance(loop, data, axis, -position[axis])
            position[axis] = 0
            axis += 1
        position[axis] += 1
        advance(loop, data, axis, 1)


cdef void loop_over_range(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef StridedLoop* loop = <StridedLoop*>context
    cdef int raised
    if start == stop:
        return
    if loop.computes and fetestexcept(REPORTED):
        feclearexcept(REPORTED)
    loop_over_lines(loop, start, stop)
    raised = fetestexcept(REPORTED) if loop.computes else 0
    if raised:
        atomic_or(&loop.exceptions, raised)


cdef void run_small_loop(StridedLoop* loop) noexcept:
    """Keeps the GIL, and cannot fail."""
    loop_over_range(loop, 0, loop.total, NULL)


cdef inline int repeated_input(StridedLoop* loop) noexcept:
    """The input that is one short, packed line over and over, while all else runs on from line to line. Or -1."""
    cdef Axis* inner = &loop.axes[0]
    cdef int found = -1, i
    for i in range(loop.count if loop.ndim == 2 and loop.total >= TILE_BYTES else 0):
        if loop.axes[1].strides[i] != inner.strides[i] * inner.length:
            if found >= 0 or i == loop.count - 1 or loop.axes[1].strides[i] or inner.strides[i] != loop.itemsizes[i]:
                return -1
            found = i
    return found if found >= 0 and 4 * inner.strides[found] * inner.length <= TILE_BYTES else -1


cdef inline void lengthen_lines(StridedLoop* loop, int repeated, char* tile) noexcept:
    """With copies of that line, end to end. The loop's total cuts the last line short."""
    cdef Axis* axes = loop.axes
    cdef Py_ssize_t nbytes = axes[0].length * axes[0].strides[repeated], copies = TILE_BYTES // nbytes, i
    for i in range(copies):
        memcpy(tile + i * nbytes, loop.data[repeated], nbytes)
    loop.data[repeated] = tile
    axes[0].length, axes[1].length = axes[0].length * copies, (axes[1].length + copies - 1) // copies
    for i in range(loop.count):
        axes[1].strides[i] *= copies


cdef int run_strided_loop(StridedLoop* loop, double nanoseconds) except -1:
    """`nanoseconds` is a guess for one element. The loop is used up."""
    cdef char room[TILE_BYTES + 64]
    cdef int repeated = repeated_input(loop)
    if repeated >= 0:
        lengthen_lines(loop, repeated, <char*>cache_aligned(room))
    nanoseconds += 3.0 / max(loop.axes[0].length, 1)
    # Half of `a += b` could be neither used nor undone, so Ctrl-C waits for a loop that works in place.
    cdef bint in_place = loop.data[loop.count - 1] in (loop.data[0], loop.data[loop.count - 2])
    return run_items(loop_over_range, loop, loop.total, nanoseconds, 1024, not in_place)


cdef int report_exceptions(const char* name, int exceptions) except -1:
    """Warns or raises, as `numpy.errstate` says."""
    return PyUFunc_GiveFloatingpointErrors(
        name,
        (NPY_FPE_DIVIDEBYZERO if exceptions & FE_DIVBYZERO else 0)
        | (NPY_FPE_OVERFLOW if exceptions & FE_OVERFLOW else 0)
        | (NPY_FPE_UNDERFLOW if exceptions & FE_UNDERFLOW else 0)
        | (NPY_FPE_INVALID if exceptions & FE_INVALID else 0),
    )

"""Copies between layouts that the host can map."""

cimport numpy as cnp
from libc.string cimport memcpy

from allocdom._core.casts cimport cast_between
from allocdom._core.dtypes cimport is_aligned
from allocdom._core.layout cimport may_share
from allocdom._core.view cimport array_over
from allocdom._core.walk cimport FEW_ELEMENTS, Walk, plan_walk, report_exceptions, run_walk, walk_alone

cnp.import_array()


cdef enum:
    PATTERN_BYTES = 64  # which every item size divides

cdef double NANOSECONDS_PER_BYTE = 0.02


cdef inline void copy_sized(char* target, char* source, Py_ssize_t count, Py_ssize_t* steps, int size) noexcept nogil:
    cdef char pattern[PATTERN_BYTES]
    cdef Py_ssize_t source_step = steps[0], target_step = steps[1], i
    if source_step == 0 and target_step == size:
        for i in range(PATTERN_BYTES // size):
            memcpy(pattern + i * size, source, size)
        while count * size >= PATTERN_BYTES:
            memcpy(target, pattern, PATTERN_BYTES)
            target, count = target + PATTERN_BYTES, count - PATTERN_BYTES // size
    for i in range(count):
        memcpy(target + i * target_step, source + i * source_step, size)


cdef void copy_line(char** data, Py_ssize_t* count, Py_ssize_t* steps, void* itemsize) noexcept nogil:
    cdef Py_ssize_t size = <Py_ssize_t>itemsize
    if steps[0] == steps[1] == size:
        memcpy(data[1], data[0], count[0] * size)
    elif size == 8:
        copy_sized(data[1], data[0], count[0], steps, 8)
    elif size == 4:
        copy_sized(data[1], data[0], count[0], steps, 4)
    elif size == 16:
        copy_sized(data[1], data[0], count[0], steps, 16)
    elif size == 2:
        copy_sized(data[1], data[0], count[0], steps, 2)
    elif size == 1:
        copy_sized(data[1], data[0], count[0], steps, 1)
    else:
        copy_sized(data[1], data[0], count[0], steps, 32)


cdef inline bint plan_copy(Walk* walk, Layout* target, int target_code, Layout* source, int source_code) noexcept:
    """False if it takes NumPy's full machinery."""
    cdef Layout* layouts[2]
    layouts[0], layouts[1] = source, target
    plan_walk(walk, layouts, 2)
    walk.computes = target_code != source_code
    walk.line, walk.context = copy_line, <void*><Py_ssize_t>target.itemsize
    if not walk.computes:
        return True
    walk.line = cast_between(source_code, target_code)
    return walk.line != NULL and is_aligned(source, source_code) and is_aligned(target, target_code)


cdef bint copy_few(Layout* target, int target_code, Layout* source, int source_code) noexcept:
    """For shortcuts, on layouts that do not overlap. If it declines, `copy_elements` has to follow."""
    cdef Walk walk
    if not (plan_copy(&walk, target, target_code, source, source_code) and walk.total <= FEW_ELEMENTS):
        return False
    walk_alone(&walk)
    return not walk.exceptions


cdef int copy_elements(Layout* target, int target_code, Layout* source, int source_code) except -1:
    """Casts as NumPy's assignment does. The source must broadcast to the target, and may overlap it."""
    cdef Walk walk
    if may_share(target, source) or not plan_copy(&walk, target, target_code, source, source_code):
        target_array = array_over(target, target_code, True, None)
        return cnp.PyArray_CopyInto(target_array, array_over(source, source_code, False, None))
    cdef bint strided = walk.computes or walk.axes[0].strides[0] not in (0, source.itemsize)
    run_walk(&walk, 0.3 if strided else NANOSECONDS_PER_BYTE * target.itemsize)
    return report_exceptions("cast", walk.exceptions) if walk.exceptions else 0

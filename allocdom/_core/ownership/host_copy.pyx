"""Copies between layouts that the host can map."""

cimport numpy as cnp
from libc.string cimport memcpy, memmove

from allocdom._core.array.casts cimport cast_between
from allocdom._core.array.dtypes cimport is_aligned
from allocdom._core.array.layout cimport element_count, is_packed, may_share, same_elements, same_shape
from allocdom._core.array.strided_loop cimport (
    FEW_ELEMENTS, StridedLoop, plan_loop, report_exceptions, run_small_loop, run_strided_loop,
)
from allocdom._core.ownership.view cimport array_over, layout_of_array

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


cdef inline bint plan_copy(
    StridedLoop* loop, Layout* target, int target_dtype, Layout* source, int source_dtype
) noexcept:
    """False if it takes NumPy's full machinery."""
    cdef Layout* layouts[2]
    layouts[0], layouts[1] = source, target
    plan_loop(loop, layouts, 2)
    loop.computes = target_dtype != source_dtype
    loop.line, loop.context = copy_line, <void*><Py_ssize_t>target.itemsize
    if not loop.computes:
        return True
    loop.line = cast_between(source_dtype, target_dtype)
    return loop.line != NULL and is_aligned(source, source_dtype) and is_aligned(target, target_dtype)


cdef bint copy_few(Layout* target, int target_dtype, Layout* source, int source_dtype) noexcept:
    """For `run_small`, on layouts that do not overlap. If it declines, `copy_elements` has to follow."""
    cdef StridedLoop loop
    cdef Py_ssize_t count = element_count(target)
    if 0 < count <= FEW_ELEMENTS and is_shift(target, target_dtype, source, source_dtype):
        memcpy(target.data, source.data, count * target.itemsize)
        return True
    if 0 < count <= FEW_ELEMENTS and source.ndim == 0 and target_dtype == source_dtype and is_packed(target, False):
        copy_line([source.data, target.data], &count, [0, target.itemsize], <void*><Py_ssize_t>target.itemsize)
        return True
    if not (plan_copy(&loop, target, target_dtype, source, source_dtype) and loop.total <= FEW_ELEMENTS):
        return False
    run_small_loop(&loop)
    return not loop.exceptions


cdef inline bint is_shift(Layout* target, int target_dtype, Layout* source, int source_dtype) noexcept:
    """Whether the copy moves one packed run of bytes."""
    return target_dtype == source_dtype and same_shape(target, source.shape, source.ndim) and (
        (is_packed(target, False) and is_packed(source, False)) or (is_packed(target, True) and is_packed(source, True))
    )


cdef bint needs_staging(Layout* target, int target_dtype, Layout* source, int source_dtype) noexcept:
    """Whether the source must be set aside first, because the copy could overwrite what it has yet to read."""
    return may_share(target, source) and not (
        is_shift(target, target_dtype, source, source_dtype)
        or (target_dtype == source_dtype and same_elements(target, source))
    )


cdef int copy_elements(Layout* target, int target_dtype, Layout* source, int source_dtype) except -1:
    """Casts as NumPy's assignment does. The source must broadcast to the target, and may overlap it."""
    cdef StridedLoop loop
    cdef Layout aside
    if may_share(target, source):
        if needs_staging(target, target_dtype, source, source_dtype):
            copy = array_over(source, source_dtype, False, None).copy("K")
            aside = layout_of_array(copy)
            return copy_elements(target, target_dtype, &aside, source_dtype)
        if target.data != source.data:
            memmove(target.data, source.data, element_count(target) * target.itemsize)
        return 0
    if not plan_copy(&loop, target, target_dtype, source, source_dtype):
        target_array = array_over(target, target_dtype, True, None)
        return cnp.PyArray_CopyInto(target_array, array_over(source, source_dtype, False, None))
    cdef bint strided = loop.computes or loop.axes[0].strides[0] not in (0, source.itemsize)
    run_strided_loop(&loop, 0.3 if strided else NANOSECONDS_PER_BYTE * target.itemsize)
    return report_exceptions("cast", loop.exceptions) if loop.exceptions else 0

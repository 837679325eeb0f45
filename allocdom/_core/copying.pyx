"""Copies between layouts that the host can map."""

cimport numpy as cnp
from libc.string cimport memcpy

from allocdom._core.layout cimport element_count, is_packed, may_share, same_shape
from allocdom._core.threads cimport run_items
from allocdom._core.view cimport array_over

cnp.import_array()


cdef enum:
    PATTERN_BYTES = 64
    FEW = 256  # elements that are copied sooner than NumPy could begin

cdef double NANOSECONDS_PER_BYTE = 0.02


cdef void copy_bytes(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef char** ends = <char**>context
    memcpy(ends[0] + start, ends[1] + start, stop - start)


cdef void fill_elements(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    """Repeats a pattern of PATTERN_BYTES, which the item size divides."""
    cdef char** ends = <char**>context
    cdef char pattern[PATTERN_BYTES]
    cdef char* target = ends[0]
    memcpy(pattern, ends[1], PATTERN_BYTES)
    while start + PATTERN_BYTES <= stop:
        memcpy(target + start, pattern, PATTERN_BYTES)
        start += PATTERN_BYTES
    memcpy(target + start, pattern, stop - start)


cdef void copy_few(Layout* target, Layout* source, int axis, char* to, char* of) noexcept:
    cdef Py_ssize_t _
    for _ in range(target.shape[axis]):
        if axis + 1 < target.ndim:
            copy_few(target, source, axis + 1, to, of)
        elif target.itemsize == 8:
            memcpy(to, of, 8)
        else:
            memcpy(to, of, target.itemsize)
        to, of = to + target.strides[axis], of + source.strides[axis]


cdef int copy_elements(Layout* target, int target_code, Layout* source, int source_code) except -1:
    """Casts and broadcasts as NumPy's assignment does. The two may overlap."""
    cdef char* ends[2]
    cdef char pattern[PATTERN_BYTES]
    cdef Py_ssize_t count = element_count(target), size = target.itemsize
    cdef bint c_order = is_packed(target, False), fortran = is_packed(target, True)
    ends[0], ends[1] = target.data, source.data
    if target_code == source_code and element_count(source) == 1 and (c_order or fortran):
        memcpy(pattern, source.data, size)
        while size < PATTERN_BYTES:
            memcpy(pattern + size, pattern, size)
            size *= 2
        ends[1] = &pattern[0]
        return run_items(fill_elements, ends, count * target.itemsize, NANOSECONDS_PER_BYTE, 4096)
    if target_code == source_code and same_shape(target, source.shape, source.ndim) and not may_share(target, source):
        if (c_order and is_packed(source, False)) or (fortran and is_packed(source, True)):
            return run_items(copy_bytes, ends, count * size, NANOSECONDS_PER_BYTE, 4096)
        if count <= FEW:
            copy_few(target, source, 0, target.data, source.data)
            return 0
    target_array = array_over(target, target_code, True, None)
    return cnp.PyArray_CopyInto(target_array, array_over(source, source_code, False, None))

"""Copies between layouts that the host can map."""

cimport numpy as cnp
from libc.string cimport memcpy

from allocdom._core.layout cimport element_count, is_packed, may_share, same_shape
from allocdom._core.threads cimport run_items
from allocdom._core.view cimport array_over

cnp.import_array()

cdef double NANOSECONDS_PER_BYTE = 0.02


cdef void copy_bytes(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef char** ends = <char**>context
    memcpy(ends[0] + start, ends[1] + start, stop - start)


cdef int copy_elements(Layout* target, int target_code, Layout* source, int source_code) except -1:
    """Casts and broadcasts as NumPy's assignment does. The two may overlap."""
    cdef char* ends[2]
    if (
        target_code == source_code and same_shape(target, source.shape, source.ndim)
        and (is_packed(target, False) and is_packed(source, False) or is_packed(target, True) and is_packed(source, True))
        and not may_share(target, source)
    ):
        ends[0], ends[1] = target.data, source.data
        return run_items(copy_bytes, ends, element_count(target) * target.itemsize, NANOSECONDS_PER_BYTE, 4096)
    return cnp.PyArray_CopyInto(array_over(target, target_code, True, None), array_over(source, source_code, False, None))

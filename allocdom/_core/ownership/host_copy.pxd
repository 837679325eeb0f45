from allocdom._core.array.layout cimport Layout


cdef int copy_elements(Layout* target, int target_dtype, Layout* source, int source_dtype) except -1
cdef bint needs_staging(Layout* target, int target_dtype, Layout* source, int source_dtype) noexcept
cdef bint copy_few(Layout* target, int target_dtype, Layout* source, int source_dtype) noexcept

from allocdom._core.layout cimport Layout


cdef int copy_elements(Layout* target, int target_code, Layout* source, int source_code) except -1
cdef bint copy_few(Layout* target, int target_code, Layout* source, int source_code) noexcept

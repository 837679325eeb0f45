from libc.stdint cimport uint32_t


cdef uint32_t current_site() noexcept
cdef object site_name(uint32_t site)

from allocdom._core.walk cimport Line


cdef Line cast_between(int source_code, int target_code) noexcept

from allocdom._core.array.strided_loop cimport Line


cdef Line cast_between(int source_dtype, int target_dtype) noexcept

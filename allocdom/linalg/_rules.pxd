from allocdom._core.array.layout cimport Layout
from allocdom._core.dispatch.call cimport Call, Operand


cdef int lapack_dtype(int dtype_id) except -1
cdef int promoted_dtype(int first, int second) except -1
cdef Py_ssize_t square_size(Call* call, Operand* operand) except -1
cdef int batch_shape(Call* call, Layout* a, int a_core, Layout* b, int b_core, Py_ssize_t* shape) except -1
cdef object codes_array(Layout* codes)

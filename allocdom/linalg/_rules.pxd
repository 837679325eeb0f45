from allocdom._core.call cimport Call, Operand
from allocdom._core.layout cimport Layout


cdef int lapack_code(int code) except -1
cdef int promoted_code(int first, int second) except -1
cdef Py_ssize_t square_size(Call* call, Operand* operand) except -1
cdef int batch_shape(Call* call, Layout* a, int a_core, Layout* b, int b_core, Py_ssize_t* shape) except -1
cdef object codes_array(Layout* codes)

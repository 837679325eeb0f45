cimport numpy as cnp
from cpython.object cimport PyObject


cdef enum:
    UNSTORABLE = 255  # the code of a dtype that no buffer can have
    KNOWN_SPELLINGS = 512

cdef struct Dtype:
    cnp.PyArray_Descr* descr
    int itemsize
    int alignment
    const char* format  # for the buffer protocol; NULL if it has no word for the dtype

cdef struct Spelling:
    PyObject* key
    int code

# Indexed by code, which is NumPy's type number for its own types.
cdef Dtype* dtype_table
cdef Spelling* spellings

cdef int parse_dtype(object dtype) except -1
cdef int extension_code(cnp.dtype descr) except -1


cdef inline cnp.dtype descr_of(int code):
    return <cnp.dtype>dtype_table[code].descr


cdef inline Spelling* find_spelling(object key) noexcept:
    """The entry for this very object, or the empty one where it belongs."""
    cdef size_t index = <size_t><PyObject*>key * 0x9E3779B97F4A7C15ULL >> 55
    while spellings[index].key and spellings[index].key != <PyObject*>key:
        index = (index + 1) % KNOWN_SPELLINGS
    return &spellings[index]


cdef inline int dtype_code(object dtype) except -1:
    """The code for anything that NumPy takes as a dtype."""
    cdef Spelling* spelling = find_spelling(dtype)
    return spelling.code if spelling.key else parse_dtype(dtype)


cdef inline int code_or_unstorable(cnp.PyArray_Descr* descr) except -1:
    cdef int number = (<cnp.dtype>descr).type_num
    if not cnp.PyArray_ISNBO((<cnp.dtype>descr).byteorder):
        return UNSTORABLE
    if 0 <= number <= cnp.NPY_CLONGDOUBLE or number == cnp.NPY_FLOAT16:
        return number
    return extension_code(<cnp.dtype>descr)


cdef inline int array_code(cnp.ndarray array) except -1:
    return code_or_unstorable(cnp.PyArray_DESCR(array))

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from libc.float cimport FLT_MAX
from libc.string cimport memset

from allocdom._core.array.layout cimport Layout


cdef extern from "numpy/arrayobject.h":
    ctypedef struct Functions "PyArray_ArrFuncs":
        void* argmax
    Functions* PyDataType_GetArrFuncs(cnp.PyArray_Descr* descr)
    int PyArray_Pack(cnp.PyArray_Descr* descr, void* item, object value) except -1

# Room for any one element, aligned for all.
cdef struct Element:
    long double parts[2]

cdef enum:
    UNSTORABLE = 255  # the id of a dtype that no buffer can have
    KNOWN_SPELLINGS = 512

cdef struct Dtype:
    cnp.PyArray_Descr* descr
    int itemsize
    int alignment
    const char* format  # for the buffer protocol; NULL if it has no word for the dtype

cdef struct Spelling:
    PyObject* key
    int dtype_id

# Indexed by dtype id, which is NumPy's type number for its own types.
cdef Dtype* dtype_table
cdef Spelling* spellings

cdef int parse_dtype(object dtype) except -1
cdef int extension_id(cnp.dtype descr) except -1
cdef int id_of_format(const char* format) noexcept


cdef inline cnp.dtype descr_of(int dtype_id):
    return <cnp.dtype>dtype_table[dtype_id].descr


cdef inline Spelling* find_spelling(object key) noexcept:
    """The entry for this very object, or the empty one where it belongs."""
    cdef size_t index = <size_t><PyObject*>key * 0x9E3779B97F4A7C15ULL >> 55
    while spellings[index].key and spellings[index].key != <PyObject*>key:
        index = (index + 1) % KNOWN_SPELLINGS
    return &spellings[index]


cdef inline int dtype_id_of(object dtype) except -1:
    """The id for anything that NumPy takes as a dtype."""
    cdef Spelling* spelling = find_spelling(dtype)
    return spelling.dtype_id if spelling.key else parse_dtype(dtype)


cdef inline int id_or_unstorable(cnp.PyArray_Descr* descr) except -1:
    cdef int number = (<cnp.dtype>descr).type_num
    if not cnp.PyArray_ISNBO((<cnp.dtype>descr).byteorder):
        return UNSTORABLE
    if 0 <= number <= cnp.NPY_CLONGDOUBLE or number == cnp.NPY_FLOAT16:
        return number
    return extension_id(<cnp.dtype>descr)


cdef inline int array_dtype_id(cnp.ndarray array) except -1:
    return id_or_unstorable(cnp.PyArray_DESCR(array))


cdef inline Functions* functions_of(int dtype_id) noexcept:
    return PyDataType_GetArrFuncs(dtype_table[dtype_id].descr)


cdef inline int pack_number(int dtype_id, Element* element, object value) except -1:
    """Converts as NumPy's assignment does."""
    if dtype_id == cnp.NPY_DOUBLE and type(value) is float:
        (<double*>element)[0] = PyFloat_AS_DOUBLE(value)
        return 0
    if dtype_id == cnp.NPY_FLOAT and type(value) is float and -FLT_MAX <= PyFloat_AS_DOUBLE(value) <= FLT_MAX:
        (<float*>element)[0] = <float>PyFloat_AS_DOUBLE(value)
        return 0
    memset(element, 0, sizeof(Element))  # for the padding of long doubles
    return PyArray_Pack(dtype_table[dtype_id].descr, element, value)


cdef inline bint is_aligned(Layout* layout, int dtype_id) noexcept:
    cdef size_t bits = <size_t>layout.data
    cdef int axis
    for axis in range(layout.ndim):
        bits |= layout.strides[axis]
    return not bits & (dtype_table[dtype_id].alignment - 1)

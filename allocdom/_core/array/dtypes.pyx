"""The dtypes that buffers can have, numbered so that a view stores one byte."""

import sys

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport calloc
from libc.string cimport strcmp

from allocdom._core.base.system cimport bookkeeping_lock

cnp.import_array()

dtype_table = <Dtype*>calloc(UNSTORABLE + 1, sizeof(Dtype))
spellings = <Spelling*>calloc(KNOWN_SPELLINGS, sizeof(Spelling))
if dtype_table == NULL or spellings == NULL:
    raise MemoryError

cdef dict extension_ids = {}
cdef list formats = []  # keeps the table's strings alive


cdef int register(int dtype_id, cnp.dtype descr) except -1:
    Py_INCREF(descr)
    dtype_table[dtype_id] = Dtype(<cnp.PyArray_Descr*>descr, descr.itemsize, descr.alignment, NULL)
    return dtype_id


cdef void remember(object key, int dtype_id) noexcept:
    """Lets `dtype_id_of` know this very object by its address."""
    cdef Spelling* spelling = find_spelling(key)
    if spelling.key == NULL:
        Py_INCREF(key)
        spelling[0] = Spelling(<PyObject*>key, dtype_id)


cdef int register_builtin(cnp.dtype descr) except -1:
    cdef int dtype_id = register(descr.type_num, descr)
    cdef bytes text = memoryview(np.empty(0, descr)).format.encode()
    formats.append(text)
    dtype_table[dtype_id].format = text
    remember((<object>descr).type, dtype_id)
    remember(descr, dtype_id)
    remember(sys.intern((<object>descr).char), dtype_id)
    remember(sys.intern(descr.name), np.dtype(descr.name).num)
    remember(sys.intern(descr.str[1:]), np.dtype(descr.str).num)
    return 0


cdef int extension_id(cnp.dtype descr) except -1:
    scalar = (<object>descr).type
    if scalar not in extension_ids:
        if scalar.__module__ != "ml_dtypes" or not scalar.__name__.startswith(("bfloat16", "float8")):
            return UNSTORABLE
        with cython.critical_section(bookkeeping_lock):
            if scalar not in extension_ids:
                extension_ids[scalar] = register(32 + len(extension_ids), descr)
    return extension_ids[scalar]


cdef int id_of_format(const char* format) noexcept:
    """For the buffer protocol's formats as NumPy writes them. UNSTORABLE for any other."""
    cdef const char* known
    cdef int dtype_id
    for dtype_id in range(<int>cnp.NPY_FLOAT16 + 1):
        known = dtype_table[dtype_id].format
        if known and known[0] == format[0] and strcmp(known, format) == 0:
            return dtype_id
    return UNSTORABLE


cdef int parse_dtype(object dtype) except -1:
    cdef cnp.dtype descr = np.dtype(dtype)
    cdef int dtype_id = id_or_unstorable(<cnp.PyArray_Descr*>descr)
    if dtype_id != UNSTORABLE:
        return dtype_id
    if descr.hasobject:
        raise TypeError(f"a buffer cannot have dtype {descr}, which holds Python objects")
    if not descr.isnative:
        raise TypeError(f"dtype {descr} is not in this machine's byte order; Domain.array(data) converts it")
    raise TypeError(f"a buffer holds bool, integer, float or complex numbers, not dtype {descr}")


remember(None, cnp.NPY_DOUBLE)
for character in "dfBlDFi?bhHILqQegG":
    register_builtin(np.dtype(character))
for python_type in (float, int, complex, bool):
    remember(python_type, np.dtype(python_type).num)

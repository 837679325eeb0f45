"""The dtypes that buffers can have, numbered so that a view stores one byte."""

import sys

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport calloc
from libc.string cimport strcmp

from allocdom._core.system cimport books

cnp.import_array()

dtype_table = <Dtype*>calloc(UNSTORABLE + 1, sizeof(Dtype))
spellings = <Spelling*>calloc(KNOWN_SPELLINGS, sizeof(Spelling))
if dtype_table == NULL or spellings == NULL:
    raise MemoryError

cdef dict extension_codes = {}
cdef list formats = []  # keeps the table's strings alive


cdef int register(int code, cnp.dtype descr) except -1:
    Py_INCREF(descr)
    dtype_table[code] = Dtype(<cnp.PyArray_Descr*>descr, descr.itemsize, descr.alignment, NULL)
    return code


cdef void remember(object key, int code) noexcept:
    """Lets `dtype_code` know this very object by its address."""
    cdef Spelling* spelling = find_spelling(key)
    if spelling.key == NULL:
        Py_INCREF(key)
        spelling[0] = Spelling(<PyObject*>key, code)


cdef int register_builtin(cnp.dtype descr) except -1:
    cdef int code = register(descr.type_num, descr)
    cdef bytes text = memoryview(np.empty(0, descr)).format.encode()
    formats.append(text)
    dtype_table[code].format = text
    remember((<object>descr).type, code)
    remember(descr, code)
    remember(sys.intern((<object>descr).char), code)
    remember(sys.intern(descr.name), np.dtype(descr.name).num)
    remember(sys.intern(descr.str[1:]), np.dtype(descr.str).num)
    return 0


cdef int extension_code(cnp.dtype descr) except -1:
    scalar = (<object>descr).type
    if scalar not in extension_codes:
        if scalar.__module__ != "ml_dtypes" or not scalar.__name__.startswith(("bfloat16", "float8")):
            return UNSTORABLE
        with cython.critical_section(books):
            if scalar not in extension_codes:
                extension_codes[scalar] = register(32 + len(extension_codes), descr)
    return extension_codes[scalar]


cdef int format_code(const char* format) noexcept:
    """For the buffer protocol's formats as NumPy writes them. UNSTORABLE for any other."""
    cdef const char* known
    cdef int code
    for code in range(<int>cnp.NPY_FLOAT16 + 1):
        known = dtype_table[code].format
        if known and known[0] == format[0] and strcmp(known, format) == 0:
            return code
    return UNSTORABLE


cdef int parse_dtype(object dtype) except -1:
    cdef cnp.dtype descr = np.dtype(dtype)
    cdef int code = code_or_unstorable(<cnp.PyArray_Descr*>descr)
    if code != UNSTORABLE:
        return code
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

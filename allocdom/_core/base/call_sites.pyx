"""Lines of users' code, numbered so that a record needs four bytes for one. 0 is no line."""

import os
import sys

import numpy as np

cimport cython
from cpython.object cimport PyObject


cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLasti(PyFrameObject* frame)

# A line inside these would tell users nothing.
cdef str PACKAGES = os.path.dirname(os.path.dirname(np.__file__))
cdef tuple SKIPPED = (
    sys.modules["allocdom"].__path__[0] + os.sep, os.path.join(PACKAGES, "numpy", ""),
    os.path.join(PACKAGES, "scipy", ""), "<frozen ",
)
cdef str STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")

cdef list names = [None]
cdef dict numbers = {}
cdef dict by_code = {}  # by the id of a code object: hashing code itself is slow
cdef dict by_pair = {}  # by a library's line and the user's


@cython.final
cdef class Code:
    cdef object code  # kept, so that its id stays its own
    cdef bint is_skipped, is_library
    cdef dict by_instruction

    def __cinit__(self, code):
        cdef str path = code.co_filename
        self.code, self.by_instruction = code, {}
        self.is_skipped = path.startswith(SKIPPED)
        self.is_library = path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path

    cdef uint32_t line_of(self, object frame) except 0:
        instruction = PyFrame_GetLasti(<PyFrameObject*><PyObject*>frame)
        if instruction not in self.by_instruction:
            self.by_instruction[instruction] = number_of(f"{self.code.co_filename}:{frame.f_lineno}")
        return self.by_instruction[instruction]


cdef uint32_t number_of(str name) except 0:
    if name not in numbers:
        numbers[name] = len(names)
        names.append(name)
    return numbers[name]


cdef uint32_t called_from(uint32_t library_line, uint32_t user_line) except 0:
    pair = library_line, user_line
    if pair not in by_pair:
        by_pair[pair] = number_of(f"{names[library_line]}, called from {names[user_line]}")
    return by_pair[pair]


cdef uint32_t current_site() noexcept:
    """The line that is running. If that is a library's, the site also names the user's line that led there."""
    cdef PyFrameObject* innermost = PyEval_GetFrame()
    cdef uint32_t library_line = 0
    cdef Code code
    frame = <object><PyObject*>innermost if innermost else None
    while frame is not None:
        key = id(frame.f_code)
        code = by_code.get(key)
        if code is None:
            code = by_code[key] = Code(frame.f_code)
        if not (code.is_skipped or code.is_library):
            return called_from(library_line, code.line_of(frame)) if library_line else code.line_of(frame)
        if not (code.is_skipped or library_line):
            library_line = code.line_of(frame)
        frame = frame.f_back
    return library_line


cdef object site_name(uint32_t site):
    return names[site]

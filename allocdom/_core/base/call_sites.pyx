"""Lines of users' code, numbered so that a record needs four bytes for one. 0 is no line."""

import os
import sys

import numpy as np

from cpython.object cimport PyObject


cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLasti(PyFrameObject* frame)

# A line inside these would tell users nothing.
cdef str PACKAGES = os.path.dirname(os.path.dirname(np.__file__))
cdef tuple LIBRARIES = (
    sys.modules["allocdom"].__path__[0] + os.sep, os.path.join(PACKAGES, "numpy", ""),
    os.path.join(PACKAGES, "scipy", ""), "<frozen importlib",
)

cdef list names = [None]
cdef dict numbers = {}
# By the id of a code object, which is kept so that the id stays its own. Hashing code itself is slow.
cdef dict by_code = {}


cdef uint32_t current_site() noexcept:
    cdef PyFrameObject* innermost = PyEval_GetFrame()
    frame = <object><PyObject*>innermost if innermost else None
    while frame is not None:
        code = frame.f_code
        known = by_code.get(id(code))
        if known is None:
            known = by_code[id(code)] = (code, None if code.co_filename.startswith(LIBRARIES) else {})
        by_instruction = (<tuple>known)[1]
        if by_instruction is not None:
            instruction = PyFrame_GetLasti(<PyFrameObject*><PyObject*>frame)
            if instruction not in <dict>by_instruction:
                name = f"{code.co_filename}:{frame.f_lineno}"
                if name not in numbers:
                    numbers[name] = len(names)
                    names.append(name)
                by_instruction[instruction] = numbers[name]
            return (<dict>by_instruction)[instruction]
        frame = frame.f_back
    return 0


cdef object site_name(uint32_t site):
    return names[site]

"""The inner loops of NumPy's ufuncs, with the casts that their inputs need."""

import numpy as np

cimport cython
from cpython.object cimport PyObject

from allocdom._core.array.casts cimport cast_between
from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.base.system cimport cache_aligned


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        void** functions
        void** data

cdef enum:
    CAST_LENGTH = 512  # elements at a time, so that they stay in the first cache

cdef dict PYTHON_TYPES = {PYTHON_INT: int, PYTHON_FLOAT: float, PYTHON_COMPLEX: complex}
cdef frozenset BOUND_BY_MEMORY = frozenset(
    "add subtract multiply negative absolute square maximum minimum less less_equal equal not_equal greater "
    "greater_equal".split()
)


@cython.final
cdef class Loop:
    pass


cdef void cast_and_apply(char** data, Py_ssize_t* count, Py_ssize_t* steps, void* context) noexcept nogil:
    cdef Casting* casting = <Casting*>context
    cdef double room[2 * CAST_LENGTH + 8]
    cdef double* converted = <double*>cache_aligned(room)
    cdef char* given[3]
    cdef char* pair[2]
    cdef Py_ssize_t given_steps[3]
    cdef Py_ssize_t pair_steps[2]
    cdef Py_ssize_t done = 0, length, distinct
    cdef int i
    while done < count[0]:
        length = min(<Py_ssize_t>CAST_LENGTH, count[0] - done)
        for i in range(casting.inputs + 1):
            given[i], given_steps[i] = data[i] + done * steps[i], steps[i]
            if i < casting.inputs and casting.casts[i]:
                pair[0], pair[1] = given[i], <char*>(converted + i * CAST_LENGTH)
                pair_steps[0], pair_steps[1] = steps[i], casting.itemsizes[i]
                given[i], given_steps[i] = pair[1], pair_steps[1] if steps[i] else 0
                distinct = length if steps[i] else 1
                casting.casts[i](pair, &distinct, pair_steps, NULL)
        done += length
        casting.line(given, &length, given_steps, casting.context)


cdef Loop find_loop(object ufunc, list kinds):
    """What NumPy would call for inputs of these kinds, or None if it takes NumPy's machinery."""
    try:
        *inputs, output = ufunc.resolve_dtypes((*[PYTHON_TYPES.get(kind) or descr_of(kind) for kind in kinds], None))
        index = ufunc.types.index(f"{''.join([dtype.char for dtype in inputs])}->{output.char}")
    except (TypeError, ValueError):
        return None
    # Among integers, power raises from inside its loop, and predicates have their own rules for Python ints.
    if inputs[0].kind in "biu" and (ufunc is np.power or (output.kind == "b" and max(kinds) >= PYTHON_INT)):
        return None
    cdef PyUFuncObject* fields = <PyUFuncObject*><PyObject*>ufunc
    if fields.functions == NULL or fields.functions[<int>index] == NULL:
        return None
    cdef Loop loop = Loop()
    cdef Casting* casting = &loop.casting
    cdef int i, kind
    casting.line = loop.line = <Line>fields.functions[<int>index]
    casting.context = loop.context = fields.data[<int>index] if fields.data else NULL
    casting.inputs, loop.name, loop.result_dtype = len(kinds), ufunc.__name__.encode(), dtype_id_of(output)
    loop.nanoseconds = inputs[0].itemsize * (0.02 if ufunc.__name__ in BOUND_BY_MEMORY else 0.08)
    for i, kind in enumerate(kinds):
        loop.dtype_ids[i] = dtype_id_of(inputs[i]) if kind >= PYTHON_INT else kind
        if loop.dtype_ids[i] != dtype_id_of(inputs[i]):
            casting.casts[i], casting.itemsizes[i] = cast_between(kind, dtype_id_of(inputs[i])), inputs[i].itemsize
            if casting.casts[i] == NULL:
                return None
            loop.line, loop.context, loop.nanoseconds = cast_and_apply, casting, loop.nanoseconds + 0.15
    return loop

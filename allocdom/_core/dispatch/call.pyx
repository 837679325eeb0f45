"""One call of an operation: its operands, and the memory and holds that it has until it ends."""

import sys

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Malloc
from cpython.ref cimport Py_XDECREF

from allocdom._core.array.dtypes cimport dtype_id_of
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.queue cimport as_queue
from allocdom._core.ownership.allocation cimport place_of
from allocdom._core.ownership.holds cimport drop_hold
from allocdom._core.ownership.view cimport READONLY

cnp.import_array()

cdef Hold* spare_holds = NULL


cdef int set_context(Call* call, object domain, object stream) except -1:
    if domain is not None:
        if not isinstance(domain, Owner):
            raise TypeError(f"domain must be a Domain, not {type(domain).__name__}")
        call.domain = <PyObject*>domain
    if stream is not None:
        queue = as_queue(stream)
        Py_INCREF(queue)
        call.queue = <PyObject*>queue
    return 0


cdef int make_room(Call* call, Py_ssize_t operands) except -1:
    """For calls that may have more than INLINE_OPERANDS. Comes before the first is added."""
    if operands > INLINE_OPERANDS:
        call.operands = <Operand*>PyMem_Malloc(operands * sizeof(Operand))
        if call.operands == NULL:
            raise MemoryError
    return 0


class NotNumbersError(TypeError, ValueError):
    """For an array of objects, such as a sparse matrix gives, NumPy raises the first and SciPy the second."""


cdef cnp.ndarray plain_array(object value, str role, int mode):
    if mode & WRITES and not isinstance(value, cnp.ndarray):
        raise TypeError(f"{role} must be a buffer or an ndarray, not {type(value).__name__}")
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise ValueError(f"{role} has masked values, which would be used as if they were data: fill them first")
    array = np.asarray(value)
    if array.dtype.kind not in "biufcV":
        raise NotNumbersError(f"{role} must hold numbers, but this {type(value).__name__} gives dtype {array.dtype}")
    return array if array.dtype.isnative or mode & WRITES else array.astype(array.dtype.newbyteorder())


cdef Operand* add_unusual(Call* call, object value, str role, int mode) except NULL:
    array = plain_array(value, role, mode)
    cdef int dtype_id = dtype_id_of(array.dtype)
    if mode & WRITES and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        raise ValueError(f"{role} is read-only")
    return append(call, array, False, dtype_id, role, mode)


cdef bint can_overwrite(Call* call, object value) noexcept:
    if isinstance(value, View):
        return not (<View>value).flags & READONLY
    return (
        not (call.queue or call.domain) and cnp.PyArray_CheckExact(value)
        and cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)
    )


cdef Place place_of_operand(Operand* operand):
    return place_of(operand.allocation) if operand.allocation else host_place


cdef object new_scratch(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Layout* layout):
    """Host memory, charged to the acting domain, that lasts until the call ends."""
    scratch = steal(new_memory(call, dtype_id, shape, ndim, fortran, host_place))
    if call.scratch == NULL:
        kept = []
        Py_INCREF(kept)
        call.scratch = <PyObject*>kept
    (<list>call.scratch).append(scratch)
    layout[0] = layout_of(<View>scratch) if call.domain else layout_of_array(<cnp.ndarray>scratch)
    return scratch


cdef int add_holds(Call* call) except -1:
    """Room for one for each operand. Runs under `bookkeeping_lock`.

    Not on the stack: a forked child keeps other threads' holds, and gives their stacks to its new threads.
    """
    global spare_holds
    if spare_holds != NULL and call.count <= INLINE_OPERANDS:
        call.holds, spare_holds = spare_holds, NULL
    else:
        call.holds = <Hold*>PyMem_Malloc(max(call.count, INLINE_OPERANDS) * sizeof(Hold))
    if call.holds == NULL:
        raise MemoryError
    call.hold_count = call.count
    return 0


cdef inline void drop_holds(Call* call) noexcept:
    global spare_holds
    cdef int i
    for i in range(call.hold_count):
        drop_hold(&call.holds[i])
    if spare_holds == NULL and call.hold_count <= INLINE_OPERANDS:
        spare_holds = call.holds
    else:
        PyMem_Free(call.holds)


cdef void release_resources(Call* call) noexcept:
    cdef int i
    if call.borrows:  # It was never queued, so nothing holds the block for the earlier work.
        (<Queue>call.queue).keep_until_idle([<object>call.operands[i].source for i in range(call.count)])
    if call.holds:
        with cython.critical_section(bookkeeping_lock):
            drop_holds(call)
    Py_XDECREF(call.queue)
    Py_XDECREF(call.scratch)

"""The place of the largest element."""

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.array.dtypes cimport functions_of
from allocdom._core.array.layout cimport Layout, element_count, is_packed, read_plain_int
from allocdom._core.array.strided_loop cimport FEW_ELEMENTS
from allocdom._core.base.threads cimport run_items
from allocdom._core.dispatch.call cimport READS, Call, add_operand
from allocdom._core.dispatch.gate cimport add_result, perform
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.numpy.guarded cimport Guarded
from allocdom._core.ownership.view cimport View, is_buffer, layout_of
from allocdom.ops._accelerated cimport is_accelerator

from allocdom.ops._accelerated import queue_argmax

cnp.import_array()

ctypedef int (*Finder)(void* elements, Py_ssize_t count, Py_ssize_t* found, void*) noexcept nogil

cdef struct Search:
    Finder find
    char* rows
    Py_ssize_t* found
    Py_ssize_t count, length, stride

cdef Guarded GENERAL = Guarded(np.argmax)


cdef void search_rows(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Search* search = <Search*>context
    cdef Py_ssize_t row
    for row in range(start, stop):
        search.find(search.rows + row * search.stride, search.length, search.found + row, NULL)


cdef inline Search plan_search(Call* call) noexcept:
    cdef Layout* rows = &call.operands[0].layout
    cdef Layout* found = &call.operands[1].layout
    cdef Py_ssize_t length = rows.shape[rows.ndim - 1] if found.ndim else element_count(rows)
    cdef Finder find = <Finder>functions_of(call.operands[0].dtype_id).argmax
    return Search(find, rows.data, <Py_ssize_t*>found.data, element_count(found), length, length * rows.itemsize)


@cython.final
cdef class Argmax(Operation):
    """Its option says whether the whole array is one row."""

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        add_operand(call, a, "a", READS)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef Layout* rows = &call.operands[0].layout
        add_result(call, cnp.NPY_INTP, rows.shape, 0 if (<bint*>call.options)[0] else rows.ndim - 1, False, None)
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        cdef Search search = plan_search(call)
        if search.count * search.length > FEW_ELEMENTS:
            return False
        search_rows(&search, 0, search.count, NULL)
        return True

    cdef int run(self, Call* call) except -1:
        cdef Search search = plan_search(call)
        return run_items(search_rows, &search, search.count, 10 + 0.01 * search.stride, 1, True)


cdef Argmax ARGMAX = Argmax("argmax", host_only=True)


cdef bint has_plain_rows(View a, object axis) noexcept:
    """Whether NumPy's search can run on the buffer's own memory."""
    cdef Layout layout = layout_of(a)
    cdef Py_ssize_t number = 0
    if axis is not None and not (read_plain_int(axis, &number) and layout.ndim and number in (-1, layout.ndim - 1)):
        return False
    return a.dtype_id <= cnp.NPY_FLOAT16 and is_packed(&layout, False) and element_count(&layout) > 0


def argmax(a, axis=None, out=None, *, keepdims=False, domain=None, stream=None, wait=False):
    """The index of the largest element, as `numpy.argmax` gives it.

    Parameters
    ----------
    a : array or buffer
    axis : int, optional
        The axis to search along. By default the index is into the flattened array.
    keepdims : bool
        Whether the searched axes stay in the result, with length 1.

    Raises
    ------
    ValueError
        If there is no element to choose from.
    numpy.exceptions.AxisError
        If there is no such axis.

    Examples
    --------
    >>> ops.argmax(buf, axis=1).numpy()
    array([0, 1])
    """
    cdef bint flattened = axis is None
    if stream is not None and is_accelerator(stream):
        return queue_argmax(a, axis, out, keepdims, domain, stream, wait)
    if keepdims or out is not None or not (is_buffer(a) and has_plain_rows(<View>a, axis)):
        return GENERAL.call((a, axis), {"keepdims": True} if keepdims else {}, out, domain, stream, wait)
    return perform(ARGMAX, a, None, None, &flattened, None, domain, stream, wait)

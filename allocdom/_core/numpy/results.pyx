"""What becomes of a guarded function's results: buffers of the acting domain, or the contents of `out`."""

import copy

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.array.dtypes cimport UNSTORABLE, array_dtype_id, dtype_id_of, id_or_unstorable
from allocdom._core.array.layout cimport Dims, Layout, parse_shape
from allocdom._core.base.system cimport is_uniquely_referenced
from allocdom._core.budgets.budget cimport Owner, count_mapping
from allocdom._core.dispatch.call cimport Operand, result_place
from allocdom._core.dispatch.gate cimport add_result, result_or_out
from allocdom._core.memory.places cimport Place, host_place
from allocdom._core.numpy.allocator cimport claim_array
from allocdom._core.numpy.containers cimport Slot, is_atom, leaves_of, map_leaves, slot_for
from allocdom._core.ownership.allocation cimport ledger_of, list_item
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport layout_of, layout_of_array, new_buffer, steal_view

cnp.import_array()

cdef object BOOL = np.bool


def as_scalar(result):
    return marked_as_scalar(result)


cdef inline bint is_storable_array(object value) except -1:
    return cnp.PyArray_CheckExact(value) and array_dtype_id(<cnp.ndarray>value) != UNSTORABLE


cdef View copied_buffer(cnp.ndarray array, Owner domain, Place place):
    cdef Layout source = layout_of_array(array), target
    cdef int dtype_id = array_dtype_id(array)
    cdef bint fortran = cnp.PyArray_ISFORTRAN(array)
    cdef View buffer = steal_view(
        new_buffer(domain, place, dtype_id, source.shape, source.ndim, fortran, domain.default_alignment, False)
    )
    target = layout_of(buffer)
    copy_elements(&target, dtype_id, &source, dtype_id)
    return buffer


cdef View as_buffer(Call* call, PyObject* array):
    """An array that only its holder can reach gives up its memory. Any other is copied."""
    cdef PyObject* place = result_place(call)
    cdef View buffer = None
    if place == <PyObject*>host_place and is_uniquely_referenced(array):
        buffer = claim_array(<cnp.ndarray>array, <Owner>call.domain)
    if buffer is None:
        buffer = copied_buffer(<cnp.ndarray>array, <Owner>call.domain, <Place>place)
    count_mapping(ledger_of(buffer.allocation), False, True)
    return buffer


cdef object scalar_buffer(Call* call, object scalar):
    cdef Owner domain = <Owner>call.domain
    descr = scalar.dtype
    cdef int dtype_id = id_or_unstorable(<cnp.PyArray_Descr*>descr)
    if dtype_id == UNSTORABLE:  # a time span
        return scalar
    cdef View buffer = steal_view(
        new_buffer(domain, <Place>result_place(call), dtype_id, NULL, 0, False, domain.default_alignment, False)
    )
    cnp.PyArray_ScalarAsCtype(scalar, buffer.data)
    count_mapping(ledger_of(buffer.allocation), False, True)
    return marked_as_scalar(buffer)


cdef object take_array(object leaf, object arrays):
    array = cnp.PyArray_FROM_O(leaf) if isinstance(leaf, cnp.generic) else leaf
    is_swapped = cnp.PyArray_CheckExact(array) and not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array)
    if is_swapped and array.dtype.kind in "iufc":
        array = array.astype(array.dtype.newbyteorder())
    return slot_for(array, <list>arrays) if is_storable_array(array) else leaf


cdef object put_back(object leaf, object values):
    return (<list>values)[(<Slot>leaf).index] if type(leaf) is Slot else leaf


cdef object as_buffers(Call* call, list holder):
    """The result with buffers for its arrays. It comes as the only item of `holder`, so that it can be dropped here."""
    cdef list arrays
    cdef Py_ssize_t i
    if is_storable_array(holder[0]):
        return as_buffer(call, list_item(<PyObject*>holder, 0))
    if isinstance(holder[0], cnp.number) or type(holder[0]) is BOOL:
        return scalar_buffer(call, holder[0])
    arrays = []
    holder[0] = map_leaves(holder[0], take_array, arrays)
    for i in range(len(arrays)):
        arrays[i] = marked_as_scalar(as_buffer(call, list_item(<PyObject*>arrays, i)))
    return map_leaves(holder[0], put_back, arrays)


cdef object deep_copy(object leaf, object name):
    stands_alone = cnp.PyArray_CheckExact(leaf) and leaf.base is None and not leaf.dtype.hasobject
    if stands_alone or is_buffer(leaf) or is_atom(leaf):
        return leaf
    try:
        return copy.deepcopy(leaf)
    except (TypeError, copy.Error) as error:
        raise TypeError(
            f"{name} returned a {type(leaf).__name__}, which may refer to an input and cannot be copied. "
            "Call it from a function of your own, guarded with copy=True."
        ) from error


cdef object without_views(object result, list views, str name):
    """If anything still refers to the views that the function was given, copies whatever is not a buffer."""
    cdef Py_ssize_t i
    for i in range(len(views)):
        if not is_uniquely_referenced(list_item(<PyObject*>views, i)):
            return map_leaves(result, deep_copy, name)
    return result


cdef int store_results(Call* call, Py_ssize_t first, object result) except -1:
    """Copies the results to the call's operands from `first` on."""
    cdef Layout layout
    cdef cnp.ndarray array
    cdef Operand* target
    arrays = [np.asarray(value) for value in leaves_of(result) if value is not None]
    if len(arrays) != call.count - first:
        raise ValueError(f"{<str>call.name} gives {len(arrays)} results, but there are {call.count - first} in out")
    arrays = [value.astype(value.dtype.newbyteorder("="), copy=False) for value in arrays]
    for writing in (False, True):  # Nothing is written unless all fit.
        for i, array in enumerate(arrays):
            layout, target = layout_of_array(array), &call.operands[first + <Py_ssize_t>i]
            result_or_out(call, target, dtype_id_of(array.dtype), layout.shape, layout.ndim, False)
            if writing:
                copy_elements(&target.layout, target.dtype_id, &layout, array_dtype_id(array))
    return 0


cdef object take_plan(object leaf, object plans):
    return None if leaf is None else slot_for(leaf, <list>plans)


cdef object add_planned_results(Call* call, object planned):
    """Adds a new buffer to the call for each `Planned`, and returns them in the same nesting."""
    cdef Dims dims
    cdef list plans = [], buffers = []
    cdef int ndim
    nesting = map_leaves(planned, take_plan, plans)
    for plan in plans:
        ndim = parse_shape(plan.shape, dims.shape)
        buffers.append(<object>add_result(call, dtype_id_of(plan.dtype), dims.shape, ndim, False, None).source)
    return map_leaves(nesting, put_back, buffers)

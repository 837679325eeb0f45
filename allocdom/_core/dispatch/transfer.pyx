"""Moving data into, out of and between buffers."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport Element, descr_of, dtype_table, pack_number
from allocdom._core.array.layout cimport Layout, as_tuple, element_count
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, add_number, add_operand, append_new, begin, configure, end, hand_over,
    new_scratch, operands_may_share, place_of_operand,
)
from allocdom._core.dispatch.gate cimport add_result, admit, run
from allocdom._core.memory.places cimport DEVICE_ONLY, host_place
from allocdom._core.ownership.access cimport check_mappable, check_no_failed_write, is_obstructed, note_overwritten
from allocdom._core.ownership.allocation cimport HOST_READ, HOST_WRITE, ledger_of
from allocdom._core.ownership.budget cimport count_mapping
from allocdom._core.ownership.host_copy cimport copy_elements, copy_few
from allocdom._core.ownership.leases cimport new_lease
from allocdom._core.ownership.view cimport new_array

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.PyArray_Descr* descr, PyObject* base)


cdef bint broadcasts(Layout* source, Layout* target) noexcept:
    cdef int axis, offset = target.ndim - source.ndim
    for axis in range(source.ndim):
        if source.shape[axis] != 1 and (axis + offset < 0 or source.shape[axis] != target.shape[axis + offset]):
            return False
    return True


cdef int copy_unmapped(Call* call, Operand* target, Operand* source) except -1:
    """A copy with device memory on one side or both."""
    cdef Place target_place = place_of_operand(target), source_place = place_of_operand(source)
    cdef Layout current = source.layout
    cdef int i
    leases = [new_lease(<View>call.operands[i].source) for i in range(2) if call.operands[i].allocation]
    if target.dtype_id != source.dtype_id:  # Only the host knows every dtype.
        if source_place.host_maps:
            source_place = host_place
        elif target_place.host_maps:
            target_place = host_place
        else:
            new_scratch(call, source.dtype_id, current.shape, current.ndim, False, &current)
            source_place.copy_now(
                &current, source.dtype_id, host_place, &source.layout, source.dtype_id, source_place, leases
            )
            source_place = host_place
    return (source_place if target_place.host_maps else target_place).copy_now(
        &target.layout, target.dtype_id, target_place, &current, source.dtype_id, source_place, leases
    )


cdef int run_copy(Call* call) except -1:
    cdef Operand* source = &call.operands[0]
    cdef Operand* target = &call.operands[1]
    if element_count(&target.layout) == 0:
        return 0
    if place_of_operand(source).host_maps and place_of_operand(target).host_maps:
        return copy_elements(&target.layout, target.dtype_id, &source.layout, source.dtype_id)
    return copy_unmapped(call, target, source)


cdef bint shortcut(Call* call) noexcept:
    cdef Operand* source = &call.operands[0]
    cdef Operand* target = &call.operands[1]
    if (target.allocation != NULL and target.allocation.flags & DEVICE_ONLY) or operands_may_share(source, target):
        return False
    return copy_few(&target.layout, target.dtype_id, &source.layout, source.dtype_id)


cdef inline int copy_into(Call* call, object target, Operand* src, bint any_cast) except -1:
    cdef Operand* dst = add_operand(call, target, "dst", WRITES)
    admit(call)
    if not broadcasts(&src.layout, &dst.layout):
        shapes = as_tuple(src.layout.shape, src.layout.ndim), as_tuple(dst.layout.shape, dst.layout.ndim)
        raise ValueError(f"cannot copy shape {shapes[0]} into shape {shapes[1]}")
    if src.dtype_id != dst.dtype_id and not (
        any_cast or np.can_cast(descr_of(src.dtype_id), descr_of(dst.dtype_id), "same_kind")
    ):
        raise TypeError(
            f"copying {descr_of(src.dtype_id)} into {descr_of(dst.dtype_id)} would lose data: use astype() first"
        )
    call.options.dtype_id = dst.dtype_id
    return run(call, run_copy, shortcut)


def copy(dst, src, *, stream=None, wait=False):
    """Copies `src` into `dst`, across any domains and kinds. Shapes and dtypes go as in `numpy.copyto`.

    >>> ad.copy(buf[0], [1, 2])
    """
    cdef Call call
    begin(&call, "copy")
    try:
        configure(&call, None, stream, wait)
        call.any_domain = call.any_kind = True
        if type(src) in (int, float, complex) and hasattr(dst, "dtype"):
            src = np.array(src, np.result_type(dst.dtype, src))
        copy_into(&call, dst, add_operand(&call, src, "src", READS), False)
    finally:
        end(&call)


cdef int assign(View target, object value, bint counted, object stream, object wait) except -1:
    """`target[...] = value`."""
    cdef Call call
    cdef Element element
    cdef PyObject* domain = target.allocation.domain
    cdef bint is_number = type(value) is float or type(value) is int
    if not (is_number or isinstance(value, (View, cnp.ndarray))):
        return assign(target, np.array(value, descr_of(target.dtype_id)), counted, stream, wait)
    begin(&call, "copy")
    try:
        configure(&call, <object>domain, stream, wait)
        call.any_kind, call.counted = True, counted
        if is_number:
            return copy_into(&call, target, add_number(&call, value, target.dtype_id, &element, "src"), True)
        return copy_into(&call, target, add_operand(&call, value, "src", READS), True)
    finally:
        end(&call)


cdef object duplicate(object source, Owner domain, Place place, int dtype_id, bint fortran, object stream, object wait):
    """A copy in the domain, or an ndarray if that is None."""
    cdef Call call
    cdef Operand* operand
    begin(&call, "copy")
    try:
        configure(&call, None, stream, wait)
        call.any_domain = call.any_kind = True
        operand = add_operand(&call, source, "src", READS)
        admit(&call)
        shape, ndim = operand.layout.shape, operand.layout.ndim
        if domain is None:
            result = append_new(&call, new_array(dtype_id, shape, ndim, fortran), False, dtype_id, None, WRITES | FRESH)
        else:
            call.domain = <PyObject*>domain
            result = add_result(&call, dtype_id, shape, ndim, fortran, place)
        call.options.dtype_id = dtype_id
        run(&call, run_copy, shortcut)
        return hand_over(result)
    finally:
        end(&call)


cdef inline void copy_element(void* target, void* source, int size) noexcept:
    if size == 8:  # With a constant size, no call is made.
        memcpy(target, source, 8)
    else:
        memcpy(target, source, size)


cdef object read_element(View view, char* data):
    cdef Layout layout = Layout(data, NULL, NULL, 0, view.item_bytes)
    cdef Element element
    check_mappable(view, False, None, None)
    with cython.critical_section(bookkeeping_lock):
        while is_obstructed(view, &layout, HOST_READ, None, None, 0):
            pass
        copy_element(&element, data, layout.itemsize)
        check_no_failed_write(view, &layout)
        count_mapping(ledger_of(view.allocation), True, False)
    return PyArray_Scalar(&element, dtype_table[view.dtype_id].descr, NULL)


cdef int write_element(View view, char* data, object value) except -1:
    cdef Layout layout = Layout(data, NULL, NULL, 0, view.item_bytes)
    cdef Element element
    check_mappable(view, True, None, None)
    # Converting may run any code, so it comes before the checks.
    pack_number(view.dtype_id, &element, value)
    with cython.critical_section(bookkeeping_lock):
        while is_obstructed(view, &layout, HOST_WRITE, None, None, 0):
            pass
        copy_element(data, &element, layout.itemsize)
        count_mapping(ledger_of(view.allocation), False, True)
    return note_overwritten(view, &layout)

"""Moving data into, out of and between buffers."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport Element, descr_of, dtype_table, pack_number
from allocdom._core.array.layout cimport Layout, as_tuple, element_count
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.budget cimport count_mapping
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, add_number, add_operand, append_new,
    new_scratch, operands_may_share, place_of_operand,
)
from allocdom._core.dispatch.gate cimport add_result, perform
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.memory.places cimport DEVICE_ONLY, host_place
from allocdom._core.ownership.access cimport check_mappable, check_no_failed_write, is_obstructed, note_overwritten
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.allocation cimport HOST_READ, HOST_WRITE, ledger_of
from allocdom._core.ownership.host_copy cimport copy_elements, copy_few, needs_staging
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
    cdef Place copier = source_place if target_place.host_maps else target_place
    cdef Layout staged = source.layout
    cdef int to = target.dtype_id, of = source.dtype_id, i
    leases = [new_lease(<View>call.operands[i].source) for i in range(2) if call.operands[i].allocation]
    if not copier.copy_now(&target.layout, to, target_place, &source.layout, of, source_place, leases):
        new_scratch(call, of, staged.shape, staged.ndim, False, &staged)
        source_place.copy_now(&staged, of, host_place, &source.layout, of, source_place, leases)
        target_place.copy_now(&target.layout, to, target_place, &staged, of, host_place, leases)
    return 0


cdef class Copy(Operation):
    """From the first operand into the second."""

    cdef bint add_operands(self, Call* call, src, b, c, dst) except -1:
        add_operand(call, src, "src", READS)
        add_operand(call, dst, "dst", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef int given = call.operands[0].dtype_id, wanted = call.operands[1].dtype_id
        check_broadcast(call)
        if given != wanted and not np.can_cast(descr_of(given), descr_of(wanted), "same_kind"):
            raise TypeError(f"copying {descr_of(given)} into {descr_of(wanted)} would lose data: use astype() first")
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        cdef Operand* source = &call.operands[0]
        cdef Operand* target = &call.operands[1]
        if (target.allocation != NULL and target.allocation.flags & DEVICE_ONLY) or operands_may_share(source, target):
            return False
        return copy_few(&target.layout, target.dtype_id, &source.layout, source.dtype_id)

    cdef int run(self, Call* call) except -1:
        cdef Operand* source = &call.operands[0]
        cdef Operand* target = &call.operands[1]
        cdef Layout current = source.layout
        if element_count(&target.layout) == 0:
            return 0
        if not (place_of_operand(source).host_maps and place_of_operand(target).host_maps):
            return copy_unmapped(call, target, source)
        if needs_staging(&target.layout, target.dtype_id, &current, source.dtype_id):
            new_scratch(call, source.dtype_id, current.shape, current.ndim, False, &current)
            copy_elements(&current, source.dtype_id, &source.layout, source.dtype_id)
        return copy_elements(&target.layout, target.dtype_id, &current, source.dtype_id)


cdef int check_broadcast(Call* call) except -1:
    cdef Layout* source = &call.operands[0].layout
    cdef Layout* target = &call.operands[1].layout
    call.dtype_id = call.operands[1].dtype_id
    if not broadcasts(source, target):
        shapes = as_tuple(source.shape, source.ndim), as_tuple(target.shape, target.ndim)
        raise ValueError(f"cannot copy shape {shapes[0]} into shape {shapes[1]}")
    return 0


cdef struct AssignOptions:
    bint counted
    Element number


@cython.final
cdef class Assignment(Copy):
    """A copy that casts to any dtype."""

    cdef bint add_operands(self, Call* call, value, b, c, target) except -1:
        cdef AssignOptions* options = <AssignOptions*>call.options
        call.counted = options.counted
        if type(value) is float or type(value) is int:
            add_number(call, value, (<View>target).dtype_id, &options.number, "src")
        else:
            add_operand(call, value, "src", READS)
        add_operand(call, target, "dst", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        return check_broadcast(call)


cdef struct DuplicateOptions:
    PyObject* domain  # or None, for an ndarray
    PyObject* place
    int dtype_id
    bint fortran


@cython.final
cdef class Duplicate(Copy):
    """A copy into a new buffer or ndarray."""

    cdef bint add_operands(self, Call* call, source, b, c, out) except -1:
        add_operand(call, source, "src", READS)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef DuplicateOptions* options = <DuplicateOptions*>call.options
        cdef Layout* like = &call.operands[0].layout
        cdef int dtype_id = options.dtype_id
        call.dtype_id = dtype_id
        if options.domain == <PyObject*>None:
            array = new_array(dtype_id, like.shape, like.ndim, options.fortran)
            append_new(call, array, False, dtype_id, None, WRITES | FRESH)
        else:
            call.domain = options.domain
            add_result(call, dtype_id, like.shape, like.ndim, options.fortran, <Place>options.place)
        return 0


# No options are kept for a queued copy, which needs only its operands.
cdef Copy COPY = Copy("copy", any_domain=True, any_kind=True)
cdef Copy ASSIGN = Assignment("copy", any_kind=True)
cdef Copy DUPLICATE = Duplicate("copy", any_domain=True, any_kind=True)


def copy(dst, src, *, stream=None, wait=False):
    """Copies `src` into `dst`, across any domains and kinds.

    Parameters
    ----------
    dst : buffer or ndarray
    src : number, array or buffer
        It is broadcast to the shape of `dst`, and may overlap it.

    Raises
    ------
    ValueError
        If the shapes do not fit, or `dst` is read-only.
    TypeError
        If the cast is not within one kind of number, as from float to int.
    MappedError, BusyError
        If a guard, or work on a stream, conflicts with the access.

    Examples
    --------
    >>> ad.copy(buf[0], [1, 2])
    """
    if type(src) in (int, float, complex) and hasattr(dst, "dtype"):
        src = np.array(src, np.result_type(dst.dtype, src))
    perform(COPY, src, None, None, NULL, dst, None, stream, wait)


cdef int assign(View target, object value, bint counted, object stream, object wait) except -1:
    """`target[...] = value`."""
    cdef AssignOptions options
    if not (type(value) is float or type(value) is int or isinstance(value, (View, cnp.ndarray))):
        return assign(target, np.array(value, descr_of(target.dtype_id)), counted, stream, wait)
    options.counted = counted
    perform(ASSIGN, value, None, None, &options, target, <object>acting_for(target.allocation.domain), stream, wait)
    return 0


cdef object duplicate(object source, Owner domain, Place place, int dtype_id, bint fortran, object stream, object wait):
    """A copy in the domain, or an ndarray if that is None."""
    cdef DuplicateOptions options = DuplicateOptions(<PyObject*>domain, <PyObject*>place, dtype_id, fortran)
    return perform(DUPLICATE, source, None, None, &options, None, None, stream, wait)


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

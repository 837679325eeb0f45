"""The layouts of views, by NumPy's rules."""

import numpy as np

from cpython.number cimport PyNumber_AsSsize_t
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport (
    MAX_DIMS, checked_nbytes, element_count, is_packed, pack_strides, parse_integers, parse_shape,
    read_plain_int, tuple_items,
)


cdef int parse_axis(object axis, int ndim) except -1:
    cdef Py_ssize_t number = 0
    if not read_plain_int(axis, &number):
        number = PyNumber_AsSsize_t(axis, OverflowError)
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return number + ndim if number < 0 else number


cdef inline int add_axis(Layout* result, Py_ssize_t length, Py_ssize_t stride) except -1:
    if result.ndim == MAX_DIMS:
        raise IndexError(f"a buffer has at most {MAX_DIMS} dimensions")
    result.shape[result.ndim] = length
    result.strides[result.ndim] = stride
    result.ndim += 1
    return 0


cdef inline void begin(Layout* source, Layout* result) noexcept:
    result.data = source.data
    result.itemsize = source.itemsize
    result.ndim = 0


cdef inline Py_ssize_t position(object item, Py_ssize_t length, int axis) except -1:
    cdef Py_ssize_t value = 0
    if not read_plain_int(item, &value):
        value = PyNumber_AsSsize_t(item, IndexError)
    if not -length <= value < length:
        raise IndexError(f"index {value} is out of bounds for axis {axis} with size {length}")
    return value + length if value < 0 else value


cdef bint apply_index(Layout* source, object index, Layout* result) except -1:
    """Basic indexing. Returns whether the index names one element rather than a view."""
    cdef PyObject* single = <PyObject*>index
    cdef PyObject** items = &single
    cdef Py_ssize_t count = 1, named = 0, ellipses = 0, i, start, stop, step, length, stride
    cdef int axis = 0
    if isinstance(index, tuple):
        items, count = tuple_items(index), len(<tuple>index)
    for i in range(count):
        ellipses += items[i] == <PyObject*>Ellipsis
        named += items[i] != <PyObject*>Ellipsis and items[i] != <PyObject*>None
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if named > source.ndim:
        raise IndexError(f"too many indices: {named} for a buffer with {source.ndim} dimensions")

    begin(source, result)
    for i in range(count):
        item = <object>items[i]
        if type(item) is slice:
            PySlice_GetIndicesEx(item, source.shape[axis], &start, &stop, &step, &length)
            stride = source.strides[axis]
            result.data += start * stride if length else 0
            add_axis(result, length, stride * step if length > 1 else stride)
            axis += 1
        elif item is None:
            add_axis(result, 1, 0)
        elif item is Ellipsis:
            for _ in range(source.ndim - named):
                add_axis(result, source.shape[axis], source.strides[axis])
                axis += 1
        else:
            result.data += position(item, source.shape[axis], axis) * source.strides[axis]
            axis += 1
    for i in range(axis, source.ndim):
        add_axis(result, source.shape[i], source.strides[i])
    if element_count(source) == 0:
        result.data = source.data  # An empty view's strides may lead anywhere.
    return result.ndim == 0 and not ellipses


cdef bint restride(Layout* source, bint fortran, Layout* result) noexcept:
    """Deals the source's evenly spaced runs out to the new axes, fastest first. False if one straddles two."""
    cdef Py_ssize_t left = 1, stride = source.itemsize
    cdef int taken = 0, step, axis, old
    for step in range(result.ndim):
        axis = step if fortran else result.ndim - 1 - step
        while left % result.shape[axis]:
            old = taken if fortran else source.ndim - 1 - taken
            taken += 1
            if left == 1:
                stride = source.strides[old]
            elif source.shape[old] > 1 and source.strides[old] != stride * left:
                return False
            left *= source.shape[old]
        result.strides[axis] = stride
        stride *= result.shape[axis]
        left //= result.shape[axis]
    return True


cdef bint apply_reshape(Layout* source, object shape, tuple more, bint fortran, Layout* result) except -1:
    """The shape is given whole, or as one length and `more`. Returns False if no view has that shape."""
    cdef Py_ssize_t count = element_count(source), known
    cdef int axis, unknown = -1
    begin(source, result)
    if more and len(more) < MAX_DIMS and read_plain_int(shape, result.shape):
        result.ndim = 1 + parse_integers(more, result.shape + 1, "shape")
    else:
        result.ndim = parse_shape((shape,) + more if more else shape, result.shape)
    for axis in range(result.ndim):
        if result.shape[axis] == -1 and unknown < 0:
            unknown = axis
            result.shape[axis] = 1
    known = checked_nbytes(result.shape, result.ndim, 1)
    if unknown >= 0 and known and count % known == 0:
        result.shape[unknown] = count // known
    elif unknown >= 0 or known != count:
        raise ValueError(f"cannot reshape a buffer of size {count} into shape {(shape, *more) if more else shape}")
    if not is_packed(source, fortran):
        return restride(source, fortran, result)
    pack_strides(result, fortran)
    return True


cdef int apply_transpose(Layout* source, object axes, Layout* result) except -1:
    cdef Py_ssize_t order[MAX_DIMS]
    cdef Py_ssize_t axis
    cdef uint64_t seen = 0
    cdef int i
    begin(source, result)
    if axes is not None and parse_integers(axes, order, "axes") != source.ndim:
        raise ValueError(f"the axes {axes} do not match a buffer with {source.ndim} dimensions")
    for i in range(source.ndim):
        axis = source.ndim - 1 - i if axes is None else order[i] + (source.ndim if order[i] < 0 else 0)
        if not 0 <= axis < source.ndim or seen >> axis & 1:
            raise ValueError(f"the axes {axes} are not a permutation of {source.ndim} dimensions")
        seen |= 1ULL << axis
        add_axis(result, source.shape[axis], source.strides[axis])
    return 0


cdef int apply_itemsize(Layout* source, int itemsize, Layout* result) except -1:
    cdef int axis, last = source.ndim - 1
    begin(source, result)
    for axis in range(source.ndim):
        add_axis(result, source.shape[axis], source.strides[axis])
    result.itemsize = itemsize
    if itemsize == source.itemsize:
        return 0
    if last < 0 or (source.strides[last] != source.itemsize and source.shape[last] > 1 and element_count(source)):
        raise ValueError("to change the item size, the buffer needs a last axis that is contiguous")
    cdef Py_ssize_t row = source.shape[last] * source.itemsize
    if row % itemsize:
        raise ValueError(f"the last axis has {row} bytes, which is not a multiple of the item size {itemsize}")
    result.shape[last] = row // itemsize
    result.strides[last] = itemsize
    return 0


cdef bint parse_order(object order) except -1:
    if order == "C" or order == "c":
        return False
    if order == "F" or order == "f":
        return True
    raise ValueError(f"order must be 'C' or 'F', not {order!r}")

"""Joining and splitting."""

import operator

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_GetIndicesEx

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.indexing cimport parse_axis
from allocdom._core.array.layout cimport (
    MAX_DIMS, Dims, Layout, add_overflows, as_tuple, broadcast_into, element_count, is_only_fortran, pack_strides,
    parse_shape,
)
from allocdom._core.array.strided_loop cimport FEW_ELEMENTS
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, add_operand, make_room, new_scratch,
    operands_may_share,
)
from allocdom._core.dispatch.gate cimport perform, result_or_out
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.ownership.host_copy cimport copy_elements, copy_few
from allocdom._core.ownership.view cimport is_buffer

cnp.import_array()

cdef enum:
    FLATTENED = -1

cdef struct JoinOptions:
    int axis
    PyObject* dtype  # These two are borrowed, and not needed once the result exists.
    PyObject* casting

cdef object SAME_KIND = "same_kind"


cdef inline Layout part_of(Layout* whole, Layout* like, int axis, Py_ssize_t start, Dims* dims) noexcept:
    """The elements of the whole that a part of this shape takes, from `start` on."""
    cdef Layout part = Layout(whole.data, like.shape, whole.strides, like.ndim, whole.itemsize)
    cdef int i
    part.data += start * whole.strides[max(axis, 0)]
    if axis == FLATTENED:
        part.strides = &dims.strides[0]
        pack_strides(&part, False)
        for i in range(part.ndim):
            part.strides[i] = part.strides[i] // part.itemsize * whole.strides[0]
    return part


cdef inline int join_parts(Call* call, Layout* whole, int dtype_id, bint few) except -1:
    """Returns False if, with `few`, it had to decline."""
    cdef Py_ssize_t start = 0
    cdef Operand* operand
    cdef Layout part
    cdef Dims dims
    cdef int i, axis = (<JoinOptions*>call.options).axis
    for i in range(call.count - 1):
        operand = &call.operands[i]
        part = part_of(whole, &operand.layout, axis, start, &dims)
        start += element_count(&part) if axis == FLATTENED else part.shape[axis]
        if not few:
            copy_elements(&part, dtype_id, &operand.layout, operand.dtype_id)
        elif not copy_few(&part, dtype_id, &operand.layout, operand.dtype_id):
            return False
    return True


cdef int joined_shape(Call* call, int count, Py_ssize_t* shape) except -1:
    cdef Layout* first = &call.operands[0].layout
    cdef Layout* other
    cdef int axis = (<JoinOptions*>call.options).axis, i, j
    cdef Py_ssize_t total = 0
    for i in range(count):
        other = &call.operands[i].layout
        for j in range(0 if axis == FLATTENED else first.ndim):
            if other.ndim != first.ndim or (j != axis and other.shape[j] != first.shape[j]):
                shapes = as_tuple(first.shape, first.ndim), as_tuple(other.shape, other.ndim)
                raise ValueError(f"cannot join shape {shapes[0]} and array {i}'s {shapes[1]} along axis {axis}")
            shape[j] = first.shape[j]
        if add_overflows(total, element_count(other) if axis == FLATTENED else other.shape[axis], &total):
            raise ValueError("the joined array would be too large")
    shape[max(axis, 0)] = total
    return 1 if axis == FLATTENED else first.ndim


cdef int joined_dtype(Call* call, int count, Operand* out, object dtype, object casting) except -1:
    cdef int dtype_id = call.operands[0].dtype_id, i
    if out != NULL and dtype is not None:
        raise TypeError("concatenate takes out or dtype, not both")
    if out != NULL or dtype is not None:
        dtype_id = out.dtype_id if out else dtype_id_of(dtype)
    else:
        for i in range(1, count):
            if call.operands[i].dtype_id != dtype_id:
                dtype_id = dtype_id_of(np.result_type(*{descr_of(call.operands[i].dtype_id) for i in range(count)}))
                break
    for i in range(count):
        if call.operands[i].dtype_id != dtype_id or casting is not SAME_KIND:
            given = descr_of(call.operands[i].dtype_id)
            if not np.can_cast(given, descr_of(dtype_id), casting):
                raise TypeError(f"cannot cast array {i} from {given} to {descr_of(dtype_id)} with casting={casting!r}")
    return dtype_id


@cython.final
cdef class Concatenate(Operation):
    cdef bint add_operands(self, Call* call, parts, axis, c, out) except -1:
        make_room(call, len(<tuple>parts) + 1)
        for part in <tuple>parts:
            add_operand(call, part, "arrays", READS)
        if out is not None:
            add_operand(call, out, "out", WRITES)
        cdef int ndim = call.operands[0].layout.ndim
        (<JoinOptions*>call.options).axis = FLATTENED if axis is None else parse_axis(axis, ndim)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef JoinOptions* options = <JoinOptions*>call.options
        cdef Operand* out = &call.operands[call.count - 1] if call.operands[call.count - 1].mode & WRITES else NULL
        cdef Py_ssize_t shape[MAX_DIMS]
        cdef int count = call.count - (out != NULL), i
        cdef bint fortran = options.axis != FLATTENED
        for i in range(count):
            fortran &= is_only_fortran(&call.operands[i].layout)
        call.dtype_id = joined_dtype(call, count, out, <object>options.dtype, <object>options.casting)
        result_or_out(call, out, call.dtype_id, shape, joined_shape(call, count, shape), fortran)
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        cdef Operand* out = &call.operands[call.count - 1]
        if not out.mode & FRESH or element_count(&out.layout) > FEW_ELEMENTS:
            return False
        return join_parts(call, &out.layout, out.dtype_id, True)

    cdef int run(self, Call* call) except -1:
        cdef Operand* out = &call.operands[call.count - 1]
        cdef Layout staging
        cdef int i
        for i in range(call.count - 1):
            if operands_may_share(&call.operands[i], out):
                new_scratch(call, out.dtype_id, out.layout.shape, out.layout.ndim, False, &staging)
                join_parts(call, &staging, out.dtype_id, False)
                return copy_elements(&out.layout, out.dtype_id, &staging, out.dtype_id)
        return join_parts(call, &out.layout, out.dtype_id, False)

    cdef dict describe_options(self, Call* call):
        cdef int axis = (<JoinOptions*>call.options).axis
        return {"axis": None if axis == FLATTENED else axis}


cdef Concatenate CONCATENATE = Concatenate("concatenate", sizeof(JoinOptions))


def concatenate(arrays, axis=0, out=None, *, dtype=None, casting="same_kind", domain=None, stream=None, wait=False):
    """Joins buffers and arrays along an axis, as `numpy.concatenate` does.

    Parameters
    ----------
    arrays : sequence of arrays or buffers
        Their shapes may differ only along `axis`.
    axis : int or None
        None flattens them first.
    dtype : dtype, optional
        The result's. By default it is the one that they all promote to.
    casting : str
        Which conversions are allowed, as in `numpy.can_cast`.

    Raises
    ------
    ValueError
        If there are no arrays, or their shapes do not fit together.
    TypeError
        If `casting` forbids a conversion, or both `out` and `dtype` are given.
    numpy.exceptions.AxisError
        If there is no such axis.

    Examples
    --------
    >>> ops.concatenate([buf, buf]).shape
    (4, 2)
    """
    cdef JoinOptions options = JoinOptions(0, <PyObject*>dtype, <PyObject*>casting)
    cdef tuple parts = tuple(arrays)
    if not parts:
        raise ValueError("concatenate needs at least one array")
    return perform(CONCATENATE, parts, axis, None, &options, out, domain, stream, wait)


@cython.final
cdef class Split(Operation):
    """The operands are the whole and its parts. The option is the axis, and the payload each part's bounds."""

    cdef bint add_operands(self, Call* call, whole, bounds, c, out) except -1:
        call.payload = <PyObject*>bounds
        make_room(call, len(bounds) + 1)
        add_operand(call, whole, "ary", READS)
        for part in out or ():
            add_operand(call, part, "out", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef Operand* whole = &call.operands[0]
        cdef Py_ssize_t shape[MAX_DIMS]
        cdef int ndim = broadcast_into(shape, 0, whole.layout.shape, whole.layout.ndim), i = 0
        call.dtype_id = whole.dtype_id
        for _, length in <list>call.payload:
            shape[(<int*>call.options)[0]], i = length, i + 1
            result_or_out(call, &call.operands[i] if i < call.count else NULL, whole.dtype_id, shape, ndim, False)
        return 0

    cdef int run(self, Call* call) except -1:
        cdef Operand* whole = &call.operands[0]
        cdef Layout source = whole.layout, part
        cdef Operand* operand
        cdef Dims dims
        cdef int i
        for i in range(1, call.count):
            if operands_may_share(whole, &call.operands[i]):
                new_scratch(call, whole.dtype_id, source.shape, source.ndim, False, &source)
                copy_elements(&source, whole.dtype_id, &whole.layout, whole.dtype_id)
                break
        for i in range(1, call.count):
            operand = &call.operands[i]
            part = part_of(&source, &operand.layout, (<int*>call.options)[0], (<list>call.payload)[i - 1][0], &dims)
            copy_elements(&operand.layout, operand.dtype_id, &part, whole.dtype_id)
        return 0

    cdef dict describe_options(self, Call* call):
        return {"axis": (<int*>call.options)[0], "bounds": tuple(<list>call.payload)}

    cdef object results(self, Call* call):
        cdef int i
        return [<object>call.operands[i].source for i in range(1, call.count)]


cdef Split SPLIT = Split("split", sizeof(int))


cdef list cuts(object indices_or_sections, Py_ssize_t length):
    """Where each part but the last ends."""
    if type(indices_or_sections) is not int and np.ndim(indices_or_sections):
        return list(indices_or_sections)
    sections = operator.index(indices_or_sections)
    if sections <= 0 or length % sections:
        raise ValueError(f"an axis of length {length} does not split into {sections} equal parts")
    return [length // sections * i for i in range(1, sections)]


def split(ary, indices_or_sections, axis=0, *, out=None, domain=None, stream=None, wait=False):
    """Copies of the parts that `numpy.split` gives. For views, slice the buffer.

    Parameters
    ----------
    ary : array or buffer
    indices_or_sections : int or sequence of ints
        The number of equal parts, or the indices at which to cut.
    axis : int
        The axis to cut.

    Raises
    ------
    ValueError
        If the axis does not divide into that many equal parts.
    numpy.exceptions.AxisError
        If there is no such axis.

    Examples
    --------
    >>> [part.shape for part in ops.split(buf, 2)]
    [(1, 2), (1, 2)]
    """
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef Py_ssize_t start, stop, step, taken, i
    if not (is_buffer(ary) or isinstance(ary, cnp.ndarray)):
        ary = np.asarray(ary)
    cdef int ndim = parse_shape(ary.shape, shape), along = parse_axis(axis, ndim)
    cdef Py_ssize_t length = shape[along]
    cdef list ends = [0, *cuts(indices_or_sections, length), length], bounds = []
    out = None if out is None else tuple(out)
    if out is not None and len(out) != len(ends) - 1:
        raise ValueError(f"split gives {len(ends) - 1} results, but there are {len(out)} in out")
    for i in range(len(ends) - 1):
        PySlice_GetIndicesEx(slice(ends[i], ends[i + 1]), length, &start, &stop, &step, &taken)
        bounds.append((start, taken))
    return perform(SPLIT, ary, bounds, None, &along, out, domain, stream, wait)

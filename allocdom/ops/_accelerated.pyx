"""Calls that the host leaves to NumPy. For an accelerator's kernels, we work out their results' shapes here."""

import functools

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.array.dtypes cimport dtype_id_of
from allocdom._core.array.indexing cimport parse_axis
from allocdom._core.array.layout cimport MAX_DIMS, Layout, as_tuple, parse_shape
from allocdom._core.dispatch.call cimport READS, WRITES, Call, add_operand
from allocdom._core.dispatch.gate cimport perform, result_or_out
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.dispatch.queue cimport as_queue
from allocdom._core.ownership.view cimport is_buffer

cnp.import_array()


cdef enum:
    FLATTENED = -1

cdef struct ArgmaxOptions:
    int axis
    bint keepdims


cdef bint is_accelerator(object stream) except -1:
    return stream is not None and as_queue(stream).device_place is not None


cdef tuple shape_of(Call* call, int index):
    return as_tuple(call.operands[index].layout.shape, call.operands[index].layout.ndim)


cdef int add_only_result(Call* call, int inputs, object lengths) except -1:
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef int ndim = parse_shape(tuple(lengths), shape)
    result_or_out(call, &call.operands[inputs] if call.count > inputs else NULL, call.dtype_id, shape, ndim, False)
    return 0


@cython.final
cdef class AnyArithmetic(Operation):
    """It takes any dtypes, and an `out` that overlaps an input."""

    cdef bint add_operands(self, Call* call, a, b, dtype, out) except -1:
        call.dtype_id = dtype_id_of(dtype)
        add_operand(call, a, "a", READS)
        add_operand(call, b, "b", READS)
        if out is not None:
            add_operand(call, out, "out", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef int i
        return add_only_result(call, 2, np.broadcast_shapes(*[shape_of(call, i) for i in range(call.count)]))


cdef object arithmetic_named = functools.cache(AnyArithmetic)


def queue_ufunc(ufunc, a, b, out, domain, stream, wait):
    """As in NumPy, a Python number takes the other operand's dtype if it can."""
    inputs = [x if is_buffer(x) or type(x) in (int, float, complex) else np.asarray(x) for x in (a, b)]
    *dtypes, result = ufunc.resolve_dtypes((*[getattr(x, "dtype", type(x)) for x in inputs], None))
    a, b = [x if hasattr(x, "dtype") else np.asarray(x, dtype) for x, dtype in zip(inputs, dtypes)]
    return perform(arithmetic_named(ufunc.__name__), a, b, result, NULL, out, domain, stream, wait)


@cython.final
cdef class AnyArgmax(Operation):
    cdef bint add_operands(self, Call* call, a, axis, c, out) except -1:
        cdef Layout* layout = &add_operand(call, a, "a", READS).layout
        cdef int along = FLATTENED if axis is None else parse_axis(axis, max(layout.ndim, 1))
        (<ArgmaxOptions*>call.options).axis = along if layout.ndim else FLATTENED
        if out is not None:
            add_operand(call, out, "out", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef ArgmaxOptions* options = <ArgmaxOptions*>call.options
        cdef tuple shape = shape_of(call, 0)
        searched = range(len(shape)) if options.axis == FLATTENED else [options.axis]
        if 0 in [shape[axis] for axis in searched]:
            raise ValueError("attempt to get argmax of an empty sequence")
        kept = [axis for axis in range(len(shape)) if options.keepdims or axis not in searched]
        call.dtype_id = cnp.NPY_INTP
        return add_only_result(call, 1, [1 if axis in searched else shape[axis] for axis in kept])

    cdef dict describe_options(self, Call* call):
        cdef ArgmaxOptions* options = <ArgmaxOptions*>call.options
        return {"axis": None if options.axis == FLATTENED else options.axis}


cdef AnyArgmax ARGMAX = AnyArgmax("argmax", sizeof(ArgmaxOptions))


def queue_argmax(a, axis, out, bint keepdims, domain, stream, wait):
    cdef ArgmaxOptions options = ArgmaxOptions(FLATTENED, keepdims)
    return perform(ARGMAX, a, axis, None, &options, out, domain, stream, wait)

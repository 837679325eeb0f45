"""Activations and normalizations, each in one pass over memory."""

import operator

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of, dtype_table
from allocdom._core.array.indexing cimport parse_axis
from allocdom._core.array.layout cimport (
    MAX_DIMS, Layout, as_tuple, element_count, is_only_fortran, is_packed, may_share, same_elements, same_shape,
)
from allocdom._core.array.strided_loop cimport Axis, merge_axes
from allocdom._core.base.threads cimport WORKSPACE_BYTES, run_items
from allocdom._core.dispatch.call cimport FRESH, READS, WRITES, Call, Operand, add_operand, new_scratch
from allocdom._core.dispatch.gate cimport perform, result_or_out
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._cpu.options.rows cimport (
    AS_COMPUTED, BFLOAT16, FLOAT16, GELU, GELU_TANH, LAYER_NORM, RELU, RMS_NORM, SILU, SOFTMAX, STRIP, RowKernel, Rows,
)
from allocdom._cpu.variants cimport KernelModule, vector_bytes
from allocdom.ops._accelerated cimport is_accelerator
from allocdom.ops._long_double cimport transform_long_doubles

from allocdom._core.numpy.guarded import Guarded
from allocdom.ops._accelerated import queue_ufunc

cnp.import_array()

cdef struct RowOptions:
    int function
    int axis  # the first of a row's
    bint has_weight, has_bias
    double epsilon

cdef KernelModule ROWS = KernelModule("rows.driver")
cdef Py_ssize_t PIECE = 4096  # elements that an activation handles at a time
cdef double[7] VECTOR_NANOSECONDS = [0.7, 3, 4, 3.5, 3, 1.5, 1.3]  # a guess for each function


cdef bint split_into_rows(Layout* layout, int first, Py_ssize_t* stride) noexcept:
    """Whether the axes from `first` are contiguous and aligned, and those before step evenly from row to row."""
    cdef Layout row = Layout(
        layout.data, layout.shape + first, layout.strides + first, layout.ndim - first, layout.itemsize
    )
    cdef Axis axes[MAX_DIMS]
    cdef int axis
    for axis in range(first):
        axes[axis].length, axes[axis].strides[0] = layout.shape[first - 1 - axis], layout.strides[first - 1 - axis]
    cdef int ndim = merge_axes(axes, first, 1)
    stride[0] = axes[0].strides[0] if ndim else element_count(&row) * layout.itemsize
    return ndim <= 1 and is_packed(&row, False) and not (<size_t>layout.data | stride[0]) % layout.itemsize


cdef char* packed_input(Call* call, Operand* operand, int dtype_id) except NULL:
    cdef Layout layout = operand.layout
    if operand.dtype_id != dtype_id or not is_packed(&layout, False) or <size_t>layout.data % layout.itemsize:
        new_scratch(call, dtype_id, layout.shape, layout.ndim, False, &layout)
        copy_elements(&layout, dtype_id, &operand.layout, operand.dtype_id)
    return layout.data


cdef bint clashes(Call* call, Operand* out) noexcept:
    cdef Operand* x = &call.operands[0]
    cdef int i
    for i in range(0 if out.mode & FRESH else call.count - 1):
        if may_share(&call.operands[i].layout, &out.layout) and not (i == 0 and same_elements(&x.layout, &out.layout)):
            return True
    return False


cdef int storage_of(int dtype_id, Py_ssize_t length, Py_ssize_t columns) except -1:
    if dtype_table[dtype_id].itemsize != 2 or columns > 1 or 4 * length > WORKSPACE_BYTES - 64:
        return AS_COMPUTED
    return FLOAT16 if dtype_id == cnp.NPY_FLOAT16 else BFLOAT16


cdef int run_fused(Call* call) except -1:
    """The operands are x, any weight, any bias and the result. Rows run from `options.axis`."""
    cdef Operand* x = &call.operands[0]
    cdef Operand* out = &call.operands[call.count - 1]
    cdef RowOptions* options = <RowOptions*>call.options
    cdef Layout target = out.layout
    cdef int function = options.function, first = options.axis, axis
    cdef int computed = call.dtype_id if dtype_table[call.dtype_id].itemsize > 4 else cnp.NPY_FLOAT, stored
    cdef Rows rows
    rows.function, rows.epsilon, rows.total = function, options.epsilon, element_count(&x.layout)
    if rows.total == 0:
        return 0
    cdef bint flat = function < SOFTMAX and not (is_packed(&x.layout, False) or is_packed(&target, False))
    flat = flat and is_packed(&x.layout, True) and is_packed(&target, True) and x.dtype_id == out.dtype_id == computed
    if function < SOFTMAX:
        first = 0 if is_packed(&x.layout, False) and is_packed(&target, False) else max(x.layout.ndim - 1, 0)
    rows.length = rows.columns = 1
    for axis in range(first, x.layout.ndim):
        if function == SOFTMAX and axis > first:
            rows.columns *= x.layout.shape[axis]
        else:
            rows.length *= x.layout.shape[axis]
    if rows.columns > 1:
        first = 0  # Strips are cut from packed memory.
    cdef bint in_pieces = function < SOFTMAX and (first == 0 or flat)
    rows.storage = storage_of(call.dtype_id, PIECE if in_pieces else rows.length, rows.columns)
    stored = computed if rows.storage == AS_COMPUTED else call.dtype_id

    rows.source, rows.source_stride, rows.target_stride = x.layout.data, 0, 0
    if not flat and not (x.dtype_id == stored and split_into_rows(&x.layout, first, &rows.source_stride)):
        rows.source, rows.source_stride = packed_input(call, x, stored), rows.length * dtype_table[stored].itemsize
    cdef bint staged = clashes(call, out) or not (
        flat or out.dtype_id == stored and split_into_rows(&target, first, &rows.target_stride)
    )
    if staged:
        new_scratch(call, stored, target.shape, target.ndim, flat, &target)
        rows.target_stride = rows.length * target.itemsize
    rows.target = target.data
    if in_pieces:
        rows.length = PIECE
        rows.source_stride = rows.target_stride = PIECE * target.itemsize
    rows.weight = packed_input(call, &call.operands[1], computed) if options.has_weight else NULL
    rows.bias = packed_input(call, &call.operands[call.count - 2], computed) if options.has_bias else NULL

    cdef RowKernel kernel = transform_long_doubles
    cdef double element_nanoseconds = 60
    if computed != cnp.NPY_LONGDOUBLE:
        kernel = <RowKernel>ROWS.load(computed == cnp.NPY_DOUBLE)
        element_nanoseconds = VECTOR_NANOSECONDS[function] * dtype_table[computed].itemsize / vector_bytes()
    cdef Py_ssize_t size = rows.length * rows.columns
    cdef Py_ssize_t count = (rows.total + size - 1) // size * ((rows.columns + STRIP - 1) // STRIP)
    run_items(kernel, &rows, count, 10 + element_nanoseconds * rows.total / count, 1, rows.source != rows.target)
    return copy_elements(&out.layout, out.dtype_id, &target, stored) if staged else 0


cdef int result_dtype(Call* call, int dtype_id) except -1:
    if dtype_id == cnp.NPY_FLOAT or dtype_id == cnp.NPY_DOUBLE:
        return dtype_id
    cdef cnp.dtype descr = descr_of(dtype_id)
    if descr.kind == ord("c"):
        raise TypeError(f"{<str>call.name} takes real numbers, not {descr}")
    return cnp.NPY_DOUBLE if descr.kind in b"biu" else dtype_id


cdef int first_normalized_axis(Call* call) except -1:
    """A norm covers the axes that its weight or bias has, or the last."""
    cdef Layout* x = &call.operands[0].layout
    cdef RowOptions* options = <RowOptions*>call.options
    cdef int count = options.has_weight + options.has_bias, i
    cdef int first = x.ndim - (call.operands[1].layout.ndim if count else 1)
    cdef Operand* operand
    for i in range(count):
        operand = &call.operands[1 + i]
        result_dtype(call, operand.dtype_id)
        if not 0 <= first < x.ndim or not same_shape(&operand.layout, x.shape + first, x.ndim - first):
            given = as_tuple(operand.layout.shape, operand.layout.ndim)
            raise ValueError(
                f"{<str>call.name}: {<str>operand.role} has shape {given}, "
                f"which is not the last axes of x, {as_tuple(x.shape, x.ndim)}"
            )
    return max(first, 0)


@cython.final
cdef class RowFunction(Operation):
    cdef int function

    def __init__(self, str name, int function):
        Operation.__init__(self, name, sizeof(RowOptions))
        self.function = function

    cdef bint add_operands(self, Call* call, x, weight, bias, out) except -1:
        add_operand(call, x, "x", READS)
        if weight is not None:
            add_operand(call, weight, "weight", READS)
        if bias is not None:
            add_operand(call, bias, "bias", READS)
        if out is not None:
            add_operand(call, out, "out", WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef RowOptions* options = <RowOptions*>call.options
        cdef Layout* x = &call.operands[0].layout
        cdef Operand* last = &call.operands[call.count - 1]
        call.dtype_id = result_dtype(call, call.operands[0].dtype_id)
        if self.function == SOFTMAX:
            options.axis = parse_axis(options.axis, max(x.ndim, 1))
        elif self.function > SOFTMAX:
            options.axis = first_normalized_axis(call)
        fortran = self.function < SOFTMAX and is_only_fortran(x)
        result_or_out(call, last if last.mode & WRITES else NULL, call.dtype_id, x.shape, x.ndim, fortran)
        return 0

    cdef int run(self, Call* call) except -1:
        return run_fused(call)

    cdef dict describe_options(self, Call* call):
        cdef RowOptions* options = <RowOptions*>call.options
        return {
            "axis": options.axis, "has_weight": options.has_weight, "has_bias": options.has_bias,
            "epsilon": options.epsilon, "approximate": self.function == GELU_TANH,
        }

    cdef object apply(self, x, weight, bias, int axis, double eps, out, domain, stream, wait):
        cdef RowOptions options = RowOptions(self.function, axis, weight is not None, bias is not None, eps)
        if not eps >= 0:
            raise ValueError(f"eps must not be negative, but is {eps}")
        return perform(self, x, weight, bias, &options, out, domain, stream, wait)


cdef RowFunction RELU_ROWS = RowFunction("relu", RELU), SILU_ROWS = RowFunction("silu", SILU)
cdef RowFunction GELU_ROWS = RowFunction("gelu", GELU), GELU_TANH_ROWS = RowFunction("gelu", GELU_TANH)
cdef RowFunction SOFTMAX_ROWS = RowFunction("softmax", SOFTMAX)
cdef RowFunction LAYER_NORM_ROWS = RowFunction("layer_norm", LAYER_NORM)
cdef RowFunction RMS_NORM_ROWS = RowFunction("rms_norm", RMS_NORM)


def relu(x, *, out=None, domain=None, stream=None, wait=False):
    """`max(x, 0)`. NaN stays NaN, and integers stay integers.

    Parameters
    ----------
    x : array or buffer
        Real numbers.

    Raises
    ------
    TypeError
        If `x` is complex.

    Examples
    --------
    >>> ops.relu([-1.0, 2.0])
    array([0., 2.])
    """
    if not hasattr(x, "dtype"):
        x = np.asarray(x)
    if isinstance(x.dtype, np.dtype) and x.dtype.kind in "iu":
        if is_accelerator(stream):
            return queue_ufunc(np.maximum, x, 0, out, domain, stream, wait)
        return maximum(x, 0, out=out, domain=domain, stream=stream, wait=wait)
    return RELU_ROWS.apply(x, None, None, 0, 0, out, domain, stream, wait)


def silu(x, *, out=None, domain=None, stream=None, wait=False):
    """`x * sigmoid(x)`.

    Parameters
    ----------
    x : array or buffer
        Real numbers. Integers give float64, and formats narrower than float32 are computed in float32.

    Raises
    ------
    TypeError
        If `x` is complex.

    Examples
    --------
    >>> ops.silu([0.0, 1.0]).round(3)
    array([0.   , 0.731])
    """
    return SILU_ROWS.apply(x, None, None, 0, 0, out, domain, stream, wait)


def gelu(x, approximate="none", *, out=None, domain=None, stream=None, wait=False):
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the tanh form of that.

    Parameters
    ----------
    x : array or buffer
        Real numbers. Integers give float64, and formats narrower than float32 are computed in float32.
    approximate : {"none", "tanh"}
        Which form to use.

    Raises
    ------
    TypeError
        If `x` is complex.
    ValueError
        If `approximate` is neither.

    Examples
    --------
    >>> ops.gelu([0.0, 1.0]).round(3)
    array([0.   , 0.841])
    """
    if approximate not in ("none", "tanh", False, True):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    cdef RowFunction form = GELU_TANH_ROWS if approximate in ("tanh", True) else GELU_ROWS
    return form.apply(x, None, None, 0, 0, out, domain, stream, wait)


def softmax(x, axis=-1, *, out=None, domain=None, stream=None, wait=False):
    """`exp(x)` over its sum along `axis`. `-inf` masks an element; a row that is all masked gives NaN.

    Parameters
    ----------
    x : array or buffer
        Real numbers. Integers give float64, and formats narrower than float32 are computed in float32.
    axis : int
        The axis along which the result adds up to 1.

    Raises
    ------
    TypeError
        If `x` is complex.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Examples
    --------
    >>> ops.softmax([1, 1, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    return SOFTMAX_ROWS.apply(x, None, None, operator.index(axis), 0, out, domain, stream, wait)


def layer_norm(x, weight, bias=None, double eps=1e-5, *, out=None, domain=None, stream=None, wait=False):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes: those that `weight` has.

    Parameters
    ----------
    x : array or buffer
        Real numbers. Integers give float64, and formats narrower than float32 are computed in float32.
    weight : array, buffer or None
        Has the shape of the last axes of `x`. None means ones, over the last axis.
    bias : array or buffer, optional
        Has the shape of `weight`.
    eps : float
        Added to the variance.

    Raises
    ------
    TypeError
        If `x` is complex.
    ValueError
        If a shape does not match, or `eps` is negative.

    Examples
    --------
    >>> ops.layer_norm([1, 3], [1, 2], eps=0)
    array([-1.,  2.])
    """
    return LAYER_NORM_ROWS.apply(x, weight, bias, 0, eps, out, domain, stream, wait)


def rms_norm(x, weight, double eps=1e-6, *, out=None, domain=None, stream=None, wait=False):
    """`x / sqrt(mean(x ** 2) + eps) * weight`, over the last axes: those that `weight` has.

    Parameters
    ----------
    x : array or buffer
        Real numbers. Integers give float64, and formats narrower than float32 are computed in float32.
    weight : array, buffer or None
        Has the shape of the last axes of `x`. None means ones, over the last axis.
    eps : float
        Added to the mean square.

    Raises
    ------
    TypeError
        If `x` is complex.
    ValueError
        If a shape does not match, or `eps` is negative.

    Examples
    --------
    >>> ops.rms_norm([2, -2], [1, 3], eps=0)
    array([ 1., -3.])
    """
    return RMS_NORM_ROWS.apply(x, weight, None, 0, eps, out, domain, stream, wait)


maximum = Guarded(np.maximum)

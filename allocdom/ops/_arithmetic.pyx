"""Elementwise arithmetic. NumPy's ufuncs do it, except on plainly laid out floats, where they cost most."""

import numpy as np

cimport numpy as cnp

from allocdom._compute.kernels cimport ADD, MULTIPLY, SUBTRACT, Kernels, Rows
from allocdom._compute.variants cimport kernels_for, real_kernels
from allocdom._core.gate cimport (
    READS, WRITES, Call, Operand, add_operand, admit, begin, configure, end, result_or_out, run,
)
from allocdom._core.guarded cimport Guarded
from allocdom._core.layout cimport Layout, element_count, is_packed, same_shape
from allocdom._core.threads cimport run_items
from allocdom._core.view cimport View, is_buffer, layout_of

cnp.import_array()

cdef Py_ssize_t PIECE = 2048

cdef Guarded ADDER = Guarded(np.add), SUBTRACTER = Guarded(np.subtract)
cdef Guarded MULTIPLIER = Guarded(np.multiply), DIVIDER = Guarded(np.divide)


cdef bint is_plain(object a, object b, object out) noexcept:
    """Whether all are packed buffers of one float dtype, b repeats along a's leading axes, and out is a or apart."""
    if not (is_buffer(a) and is_buffer(b) and (out is None or is_buffer(out))):
        return False
    cdef int code = (<View>a).code
    cdef Layout first = layout_of(<View>a), second = layout_of(<View>b), target
    if not (
        (code == cnp.NPY_DOUBLE or code == cnp.NPY_FLOAT) and (<View>b).code == code and 0 < second.ndim <= first.ndim
        and same_shape(&second, first.shape + first.ndim - second.ndim, second.ndim)
        and is_packed(&first, False) and is_packed(&second, False) and element_count(&first)
    ):
        return False
    if out is None:
        return True
    target = layout_of(<View>out)
    return (
        (<View>out).code == code and same_shape(&target, first.shape, first.ndim) and is_packed(&target, False)
        and is_same_or_apart(&target, &first) and is_same_or_apart(&target, &second)
    )


cdef inline bint is_same_or_apart(Layout* a, Layout* b) noexcept:
    """For packed layouts."""
    cdef char* a_end = a.data + element_count(a) * a.itemsize
    cdef char* b_end = b.data + element_count(b) * b.itemsize
    return a_end <= b.data or b_end <= a.data or (a.data == b.data and a_end == b_end)


cdef inline Py_ssize_t describe_rows(Call* call, Rows* rows) noexcept:
    cdef Layout* a = &call.operands[0].layout
    cdef Layout* b = &call.operands[1].layout
    rows.function, rows.total = call.options.method, element_count(a)
    rows.source, rows.weight, rows.target = a.data, b.data, call.operands[2].layout.data
    cdef bint repeats = element_count(b) < rows.total
    rows.length = element_count(b) if repeats else PIECE
    rows.source_stride = rows.target_stride = rows.length * a.itemsize
    rows.weight_stride = 0 if repeats else rows.source_stride
    return 1 if rows.total <= rows.length else (rows.total + rows.length - 1) // rows.length


cdef bint shortcut(Call* call) noexcept:
    cdef Rows rows
    cdef Py_ssize_t count = describe_rows(call, &rows)
    cdef Kernels* kernels = real_kernels(call.operands[0].code)
    if kernels == NULL or rows.total > PIECE:
        return False
    kernels.combine_rows(&rows, 0, count, NULL)
    return True


cdef int run_plain(Call* call) except -1:
    cdef Rows rows
    cdef Py_ssize_t count = describe_rows(call, &rows)
    cdef Kernels* kernels = kernels_for(call.operands[0].code == cnp.NPY_DOUBLE)
    return run_items(kernels.combine_rows, &rows, count, 2 + 0.025 * rows.source_stride, 1)


cdef object combine(str name, int function, Guarded ufunc, a, b, out, domain, stream, wait):
    cdef Call call
    cdef Operand* first
    cdef Operand* result = NULL
    if not is_plain(a, b, out):
        return ufunc.call((a, b), {}, out, domain, stream, wait)
    begin(&call, name)
    try:
        configure(&call, domain, stream, wait)
        call.host_only, call.options.method = True, function
        first = add_operand(&call, a, "a", READS)
        add_operand(&call, b, "b", READS)
        if out is not None:
            result = add_operand(&call, out, "out", WRITES)
        admit(&call)
        result = result_or_out(&call, result, first.code, first.layout.shape, first.layout.ndim, False)
        run(&call, run_plain, shortcut)
        return <object>result.source
    finally:
        end(&call)


def add(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a + b`, with NumPy's broadcasting and dtypes.

    >>> ops.add(buf[0], buf[1]).numpy()
    array([6., 5.])
    """
    return combine("add", ADD, ADDER, a, b, out, domain, stream, wait)


def subtract(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a - b`, with NumPy's broadcasting and dtypes.

    >>> ops.subtract(buf[0], 1).numpy()
    array([3., 1.])
    """
    return combine("subtract", SUBTRACT, SUBTRACTER, a, b, out, domain, stream, wait)


def multiply(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a * b`, with NumPy's broadcasting and dtypes.

    >>> ops.multiply(buf[0], buf[1]).numpy()
    array([8., 6.])
    """
    return combine("multiply", MULTIPLY, MULTIPLIER, a, b, out, domain, stream, wait)


def divide(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a / b`, with NumPy's broadcasting and dtypes.

    >>> ops.divide(buf[0], 2).numpy()
    array([2., 1.])
    """
    return DIVIDER.call((a, b), {}, out, domain, stream, wait)

"""NumPy's ufuncs, with their inner loops called from the gate. What has no such loop goes through `guarded`."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.array.dtypes cimport UNSTORABLE, Element, array_dtype_id, id_or_unstorable, is_aligned
from allocdom._core.array.layout cimport MAX_DIMS, Layout, broadcast_into, is_only_fortran, same_elements, same_shape
from allocdom._core.array.strided_loop cimport (
    FEW_ELEMENTS, MAX_LOOP_OPERANDS, StridedLoop, plan_loop, report_exceptions, run_small_loop, run_strided_loop,
)
from allocdom._core.dispatch.call cimport (
    READS, WRITES, Call, Operand, add_number, add_operand, hand_over_or_number, operands_may_share,
)
from allocdom._core.dispatch.gate cimport add_result, perform
from allocdom._core.objects.operators cimport ABSENT
from allocdom._core.ownership.view cimport View, is_buffer
from allocdom.ops._accelerated cimport is_accelerator
from allocdom.ops._loops cimport INPUT_KINDS, PYTHON_COMPLEX, PYTHON_FLOAT, PYTHON_INT, Loop, find_loop

from allocdom.ops._accelerated import queue_ufunc

cnp.import_array()

# What one call works out on its way through the gate. A queued call needs none of it.
cdef struct Arguments:
    Element numbers[2]  # inputs that are Python numbers
    int exceptions      # of floating point
    int ndim
    Py_ssize_t shape[MAX_DIMS]


cdef inline int dtype_of_input(object value) except -1:
    if is_buffer(value):
        return (<View>value).dtype_id
    if cnp.PyArray_CheckExact(value):
        return array_dtype_id(<cnp.ndarray>value)
    return id_or_unstorable(<cnp.PyArray_Descr*>value.dtype) if isinstance(value, cnp.number) else UNSTORABLE


cdef inline int kind_of(object value) except -1:
    """INPUT_KINDS if it is of none."""
    if type(value) is float:
        return PYTHON_FLOAT
    if type(value) is int or type(value) is complex:
        return PYTHON_INT if type(value) is int else PYTHON_COMPLEX
    cdef int dtype_id = dtype_of_input(value)
    return dtype_id if dtype_id <= cnp.NPY_CLONGDOUBLE else INPUT_KINDS


cdef inline void plan_call(Call* call, StridedLoop* strided) noexcept:
    cdef Layout* layouts[MAX_LOOP_OPERANDS]
    cdef int i
    for i in range(call.count):
        layouts[i] = &call.operands[i].layout
    plan_loop(strided, layouts, call.count)
    strided.line, strided.context, strided.computes = (<Loop>call.payload).line, (<Loop>call.payload).context, True


cdef inline Operand* add_input(Call* call, object value, int dtype_id, Element* storage, str role) except NULL:
    if is_buffer(value) or cnp.PyArray_CheckExact(value):
        return add_operand(call, value, role, READS)
    return add_number(call, value, dtype_id, storage, role)


cdef inline bint is_usable_in_place(Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim) noexcept:
    cdef Operand* operand
    cdef int i
    for i in range(call.count - 1):
        operand = &call.operands[i]
        if operand.source != out.source and operands_may_share(operand, out):
            if not same_elements(&operand.layout, &out.layout):
                return False
    return out.dtype_id == dtype_id and same_shape(&out.layout, shape, ndim)


@cython.final
cdef class Elementwise(Operation):
    """One of NumPy's own ufuncs, with one or two inputs and one output."""

    def __init__(self, ufunc):
        Operation.__init__(self, ufunc.__name__, host_only=ufunc not in (np.add, np.subtract, np.multiply, np.divide))
        self.ufunc, self.general, self.kept = ufunc, Guarded(ufunc), []

    cdef PyObject* loop_for(self, a, b) except? NULL:
        """Borrowed, or NULL."""
        cdef int first = kind_of(a), second = first if b is ABSENT else kind_of(b)
        if max(first, second) == INPUT_KINDS or min(first, second) >= PYTHON_INT:
            return NULL
        if self.loops[first][second] == NULL:
            loop = find_loop(self.ufunc, [first] if b is ABSENT else [first, second])
            self.kept.append(loop)
            self.loops[first][second] = <PyObject*>loop
        return NULL if self.loops[first][second] == <PyObject*>None else self.loops[first][second]

    cdef bint add_operands(self, Call* call, a, b, loop, out) except -1:
        """False if NumPy's machinery is needed after all."""
        cdef Arguments* arguments = <Arguments*>call.options
        cdef int i
        call.payload, call.dtype_id = <PyObject*>loop, (<Loop>loop).result_dtype
        cdef Layout* layout = &add_input(call, a, (<Loop>loop).dtype_ids[0], &arguments.numbers[0], "a").layout
        arguments.ndim = broadcast_into(arguments.shape, 0, layout.shape, layout.ndim)
        if b is not ABSENT:
            layout = &add_input(call, b, (<Loop>loop).dtype_ids[1], &arguments.numbers[1], "b").layout
            arguments.ndim = broadcast_into(arguments.shape, arguments.ndim, layout.shape, layout.ndim)
        if arguments.ndim < 0 or (out is not None and not is_usable_in_place(
            call, add_operand(call, out, "out", WRITES), (<Loop>loop).result_dtype, arguments.shape, arguments.ndim
        )):
            return False
        for i in range(call.count):
            operand = &call.operands[i]
            if operand.allocation == NULL and not is_aligned(&operand.layout, operand.dtype_id):
                return False
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef Arguments* arguments = <Arguments*>call.options
        cdef Operand* first = &call.operands[0]
        cdef Operand* last = &call.operands[call.count - 1]
        arguments.exceptions = 0
        if not last.mode & WRITES:
            fortran = is_only_fortran(&first.layout if first.layout.ndim == arguments.ndim else &last.layout)
            add_result(call, (<Loop>call.payload).result_dtype, arguments.shape, arguments.ndim, fortran, None)
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        cdef StridedLoop strided
        plan_call(call, &strided)
        if strided.total > FEW_ELEMENTS:
            return False
        run_small_loop(&strided)
        (<Arguments*>call.options).exceptions = strided.exceptions  # A warning would run Python code, so it waits.
        return True

    cdef int run(self, Call* call) except -1:
        cdef StridedLoop strided
        plan_call(call, &strided)
        run_strided_loop(&strided, (<Loop>call.payload).nanoseconds)
        return report_exceptions((<Loop>call.payload).name, strided.exceptions) if strided.exceptions else 0

    cdef object results(self, Call* call):
        if (<Arguments*>call.options).exceptions:
            report_exceptions((<Loop>call.payload).name, (<Arguments*>call.options).exceptions)
        return hand_over_or_number(&call.operands[call.count - 1])

    cdef object apply(self, a, b, out, domain, stream, wait):
        """`b` is ABSENT if there is one input."""
        cdef PyObject* loop = self.loop_for(a, b) if out is None or dtype_of_input(out) != UNSTORABLE else NULL
        cdef Arguments arguments
        if loop:
            result = perform(self, a, b, <object>loop, &arguments, out, domain, stream, wait)
            if result is not NotImplemented:
                return result
        if not self.host_only and is_accelerator(stream):
            return queue_ufunc(self.ufunc, a, b, out, domain, stream, wait)
        return self.general.call((a,) if b is ABSENT else (a, b), {}, out, domain, stream, wait)

"""NumPy's ufuncs, with their inner loops called from the gate. What has no such loop goes through `guarded`."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.array.dtypes cimport UNSTORABLE, Element, array_dtype_id, id_or_unstorable, is_aligned
from allocdom._core.array.layout cimport MAX_DIMS, Layout, broadcast_into, is_only_fortran, same_elements, same_shape
from allocdom._core.array.strided_loop cimport (
    FEW_ELEMENTS, MAX_LOOP_OPERANDS, StridedLoop, plan_loop, report_exceptions, run_small_loop, run_strided_loop,
)
from allocdom._core.dispatch.call cimport (
    READS, WRITES, Call, Operand, add_number, add_operand, begin, configure, end, hand_over, operands_may_share,
)
from allocdom._core.dispatch.gate cimport add_result, admit, run
from allocdom._core.objects.operators cimport ABSENT
from allocdom._core.ownership.view cimport View, is_buffer
from allocdom.ops._loops cimport INPUT_KINDS, PYTHON_COMPLEX, PYTHON_FLOAT, PYTHON_INT, Loop, find_loop

cnp.import_array()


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


cdef bint shortcut(Call* call) noexcept:
    cdef StridedLoop strided
    plan_call(call, &strided)
    if strided.total > FEW_ELEMENTS:
        return False
    run_small_loop(&strided)
    call.options.exceptions = strided.exceptions  # It cannot warn here, nor decline: an input may be overwritten.
    return True


cdef int run_loop(Call* call) except -1:
    cdef StridedLoop strided
    plan_call(call, &strided)
    run_strided_loop(&strided, (<Loop>call.payload).nanoseconds)
    return report_exceptions((<Loop>call.payload).name, strided.exceptions) if strided.exceptions else 0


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


cdef inline Operand* run_directly(Call* call, Loop loop, out) except? NULL:
    """The result, or NULL if NumPy's machinery is needed after all."""
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef Operand* first = &call.operands[0]
    cdef Operand* last = &call.operands[call.count - 1]
    cdef Operand* result = NULL if out is None else add_operand(call, out, "out", WRITES)
    cdef int ndim = broadcast_into(shape, 0, first.layout.shape, first.layout.ndim), i
    ndim = broadcast_into(shape, ndim, last.layout.shape, last.layout.ndim)
    if ndim < 0 or (result != NULL and not is_usable_in_place(call, result, loop.result_dtype, shape, ndim)):
        return NULL
    for i in range(call.count):
        if call.operands[i].allocation == NULL and not is_aligned(&call.operands[i].layout, call.operands[i].dtype_id):
            return NULL
    admit(call)
    if result == NULL:
        fortran = is_only_fortran(&first.layout if first.layout.ndim == ndim else &last.layout)
        result = add_result(call, loop.result_dtype, shape, ndim, fortran, None)
    call.payload, call.options.exceptions = <PyObject*>loop, 0
    run(call, run_loop, shortcut)
    if call.options.exceptions:
        report_exceptions(loop.name, call.options.exceptions)
    return result


@cython.final
cdef class Elementwise:
    """One of NumPy's own ufuncs, with one or two inputs and one output."""

    def __cinit__(self, ufunc):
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

    cdef object apply(self, a, b, out, domain, stream, wait):
        """`b` is ABSENT if there is one input."""
        cdef PyObject* loop = self.loop_for(a, b) if out is None or dtype_of_input(out) != UNSTORABLE else NULL
        cdef PyObject* name = <PyObject*>self.general.name
        cdef Element numbers[2]
        cdef Operand* result
        cdef Call call
        if loop:
            begin(&call, <str>name)
            try:
                configure(&call, domain, stream, wait)
                call.host_only = True
                add_input(&call, a, (<Loop>loop).dtype_ids[0], &numbers[0], "a")
                if b is not ABSENT:
                    add_input(&call, b, (<Loop>loop).dtype_ids[1], &numbers[1], "b")
                result = run_directly(&call, <Loop>loop, out)
                if result != NULL and (result.layout.ndim or call.domain or out is not None):
                    return hand_over(result)
                if result:
                    return hand_over(result)[()]
            finally:
                end(&call)
        return self.general.call((a,) if b is ABSENT else (a, b), {}, out, domain, stream, wait)

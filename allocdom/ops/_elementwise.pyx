"""NumPy's ufuncs, with their inner loops called from the gate. Whatever needs a cast goes through `guarded`."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.call cimport (
    READS, WRITES, Call, Operand, add_number, add_operand, begin, configure, end, hand_over, operands_may_share,
)
from allocdom._core.dtypes cimport UNSTORABLE, Element, array_code, code_or_unstorable, descr_of, dtype_code, is_aligned
from allocdom._core.gate cimport add_result, admit, run
from allocdom._core.layout cimport MAX_DIMS, Layout, broadcast_into, is_only_fortran, same_elements, same_shape
from allocdom._core.view cimport View, is_buffer
from allocdom._core.walk cimport (
    FEW_ELEMENTS, MOST_WALKED, Line, Walk, plan_walk, report_exceptions, run_walk, walk_alone,
)

cnp.import_array()


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        void** functions
        void** data

ABSENT = object()
cdef tuple PYTHON_TYPES = (None, int, float, complex)
cdef frozenset BOUND_BY_MEMORY = frozenset(
    "add subtract multiply negative absolute square maximum minimum less less_equal equal not_equal greater "
    "greater_equal".split()
)


@cython.final
cdef class Loop:
    cdef Line line
    cdef void* context
    cdef bytes name
    cdef int code, result_code
    cdef double nanoseconds


cdef Loop find_loop(object ufunc, int code, list forms):
    """The loop that NumPy would call, if its inputs all have this dtype. Otherwise None."""
    dtype = descr_of(code)
    try:
        *inputs, output = ufunc.resolve_dtypes((*[PYTHON_TYPES[form] or dtype for form in forms], None))
        index = ufunc.types.index(f"{dtype.char * ufunc.nin}->{output.char}")
    except (TypeError, ValueError):
        return None
    # Among integers, power raises from inside its loop, and predicates have their own rules for Python ints.
    special = dtype.kind in b"biu" and (ufunc is np.power or (output.kind == "b" and any(forms)))
    cdef PyUFuncObject* fields = <PyUFuncObject*><PyObject*>ufunc
    if special or inputs != [dtype] * ufunc.nin or fields.functions == NULL or fields.functions[<int>index] == NULL:
        return None
    cdef Loop loop = Loop()
    loop.line, loop.context = <Line>fields.functions[<int>index], fields.data[<int>index] if fields.data else NULL
    loop.name, loop.code, loop.result_code = ufunc.__name__.encode(), code, dtype_code(output)
    loop.nanoseconds = dtype.itemsize * (0.02 if ufunc.__name__ in BOUND_BY_MEMORY else 0.08)
    return loop


cdef inline int form_of(object value) noexcept:
    if type(value) is float:
        return PYTHON_FLOAT
    return PYTHON_INT if type(value) is int else PYTHON_COMPLEX if type(value) is complex else ARRAY


cdef inline int code_of(object value) except -1:
    if is_buffer(value):
        return (<View>value).code
    if cnp.PyArray_CheckExact(value):
        return array_code(<cnp.ndarray>value)
    return code_or_unstorable(<cnp.PyArray_Descr*>value.dtype) if isinstance(value, cnp.number) else UNSTORABLE


cdef inline void plan_call(Call* call, Walk* walk) noexcept:
    cdef Layout* layouts[MOST_WALKED]
    cdef int i
    for i in range(call.count):
        layouts[i] = &call.operands[i].layout
    plan_walk(walk, layouts, call.count)
    walk.line, walk.context, walk.computes = (<Loop>call.payload).line, (<Loop>call.payload).context, True


cdef bint shortcut(Call* call) noexcept:
    cdef Walk walk
    plan_call(call, &walk)
    if walk.total > FEW_ELEMENTS:
        return False
    walk_alone(&walk)
    call.options.exceptions = walk.exceptions  # It cannot warn here, nor decline: an input may be overwritten.
    return True


cdef int run_loop(Call* call) except -1:
    cdef Walk walk
    plan_call(call, &walk)
    run_walk(&walk, (<Loop>call.payload).nanoseconds)
    return report_exceptions((<Loop>call.payload).name, walk.exceptions) if walk.exceptions else 0


cdef inline Operand* add_input(Call* call, object value, int code, Element* storage, str role) except NULL:
    if is_buffer(value) or cnp.PyArray_CheckExact(value):
        return add_operand(call, value, role, READS)
    return add_number(call, value, code, storage, role)


cdef inline bint is_usable_in_place(Call* call, Operand* out, int code, Py_ssize_t* shape, int ndim) noexcept:
    cdef Operand* operand
    cdef int i
    for i in range(call.count - 1):
        operand = &call.operands[i]
        if operand.source != out.source and operands_may_share(operand, out):
            if not same_elements(&operand.layout, &out.layout):
                return False
    return out.code == code and same_shape(&out.layout, shape, ndim)


cdef inline Operand* run_directly(Call* call, Loop loop, out) except? NULL:
    """The result, or NULL if NumPy's machinery is needed after all."""
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef Operand* first = &call.operands[0]
    cdef Operand* last = &call.operands[call.count - 1]
    cdef Operand* result = NULL if out is None else add_operand(call, out, "out", WRITES)
    cdef int ndim = broadcast_into(shape, 0, first.layout.shape, first.layout.ndim), i
    ndim = broadcast_into(shape, ndim, last.layout.shape, last.layout.ndim)
    if ndim < 0 or (result != NULL and not is_usable_in_place(call, result, loop.result_code, shape, ndim)):
        return NULL
    for i in range(call.count):
        if call.operands[i].allocation == NULL and not is_aligned(&call.operands[i].layout, call.operands[i].code):
            return NULL
    admit(call)
    if result == NULL:
        fortran = is_only_fortran(&first.layout if first.layout.ndim == ndim else &last.layout)
        result = add_result(call, loop.result_code, shape, ndim, fortran, None)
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
        cdef int first = form_of(a), second = form_of(b), code = code_of(b) if first else code_of(a)
        if code > cnp.NPY_CLONGDOUBLE or not (first or second or b is ABSENT or code_of(b) == code):
            return NULL
        cdef Py_ssize_t key = (code * FORMS + first) * FORMS + second
        if self.loops[key] == NULL:
            loop = find_loop(self.ufunc, code, [first] if b is ABSENT else [first, second])
            self.kept.append(loop)
            self.loops[key] = <PyObject*>loop
        return NULL if self.loops[key] == <PyObject*>None else self.loops[key]

    cdef object apply(self, a, b, out, domain, stream, wait):
        """`b` is ABSENT if there is one input."""
        cdef PyObject* loop = self.loop_for(a, b) if out is None or code_of(out) != UNSTORABLE else NULL
        cdef PyObject* name = <PyObject*>self.general.name
        cdef Element numbers[2]
        cdef Operand* result
        cdef Call call
        if loop:
            begin(&call, <str>name)
            try:
                configure(&call, domain, stream, wait)
                call.host_only = True
                add_input(&call, a, (<Loop>loop).code, &numbers[0], "a")
                if b is not ABSENT:
                    add_input(&call, b, (<Loop>loop).code, &numbers[1], "b")
                result = run_directly(&call, <Loop>loop, out)
                if result != NULL and (result.layout.ndim or call.domain or out is not None):
                    return hand_over(result)
                if result:
                    return hand_over(result)[()]
            finally:
                end(&call)
        return self.general.call((a,) if b is ABSENT else (a, b), {}, out, domain, stream, wait)

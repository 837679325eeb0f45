"""A buffer's arithmetic and comparison operators, which only hand over to the layers above."""

from collections.abc import Sequence
from numbers import Number

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.numpy.results cimport SCALAR, marked_as_scalar
from allocdom._core.ownership.view cimport is_buffer

from allocdom._core.base.loading import load

cnp.import_array()


cdef extern from "Python.h":
    enum: METH_FASTCALL, METH_KEYWORDS
    ctypedef struct PyMethodDef:
        const char* ml_name
        void* ml_meth
        int ml_flags
        const char* ml_doc
    object PyDescr_NewMethod(type owner, PyMethodDef* method)

# The layers above put the functions behind a buffer's other protocols here.
operator_table = operators = {}
ABSENT = object()
cdef Applier apply = load_and_apply
cdef object ADD = np.add, SUBTRACT = np.subtract, MULTIPLY = np.multiply, DIVIDE = np.divide, MATMUL = np.matmul
cdef object FLOOR_DIVIDE = np.floor_divide, REMAINDER = np.remainder, POWER = np.power
cdef object SQUARE = np.square, SQRT = np.sqrt, RECIPROCAL = np.reciprocal
cdef object AND = np.bitwise_and, OR = np.bitwise_or, XOR = np.bitwise_xor, INVERT = np.invert
cdef object LEFT_SHIFT = np.left_shift, RIGHT_SHIFT = np.right_shift
cdef object NEGATIVE = np.negative, POSITIVE = np.positive, ABSOLUTE = np.absolute
cdef tuple COMPARISONS = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)


cdef void set_applier(Applier applier) noexcept:
    global apply
    apply = applier


cdef object load_and_apply(ufunc, a, b, out):
    load("allocdom.ops")
    return apply(ufunc, a, b, out)


cdef inline object fresh(ufunc, a, b):
    return marked_as_scalar(apply(ufunc, a, b, None))


cdef inline bint is_usual(object other) noexcept:
    return is_buffer(other) or type(other) is float or type(other) is int or cnp.PyArray_CheckExact(other)


cdef bint takes_over(object other) except -1:
    """Whether an ndarray would leave the operator to the other operand, as it does to a sparse matrix."""
    if hasattr(type(other), "__array_ufunc__") and not isinstance(other, np.matrix):
        return type(other).__array_ufunc__ is None or hasattr(type(other), "__pandas_priority__")
    return getattr(other, "__array_priority__", 0) > 0


cdef bint holds_numbers(object other) except -1:
    return isinstance(other, (cnp.ndarray, cnp.generic, Number, Sequence)) and not isinstance(other, (str, bytes))


cdef inline bint repeats(View count, object other) noexcept:
    """A scalar times a list repeats it, as a number does."""
    return count.flags & SCALAR and isinstance(other, (list, tuple, str, bytes))


cdef inline object binary(ufunc, a, b):
    return fresh(ufunc, a, b) if is_usual(b) or not takes_over(b) else NotImplemented


cdef inline object in_place(ufunc, View a, b):
    """A scalar is replaced, as a number is, so that other names for it keep their value."""
    return binary(ufunc, a, b) if a.flags & SCALAR else apply(ufunc, a, b, a)


cdef object array_ufunc(object self, PyObject** args, Py_ssize_t count, PyObject* names):
    """`__array_ufunc__(ufunc, method, *inputs, **kwargs)`. As a `def`, it would build a tuple and a dict each time."""
    cdef Py_ssize_t i
    if count < 3:
        raise TypeError("__array_ufunc__ takes a ufunc, the name of a method, and inputs")
    ufunc = <object>args[0]
    cdef str method = <object>args[1]
    if count <= 4 and method == "__call__":
        second = <object>args[3] if count == 4 else ABSENT
        if names == NULL:
            return fresh(ufunc, <object>args[2], second)
        if len(<tuple>names) == 1 and (<tuple>names)[0] == "out" and len(<object>args[count]) == 1:
            return apply(ufunc, <object>args[2], second, (<object>args[count])[0])
    inputs = tuple([<object>args[i] for i in range(2, count)])
    kwargs = {name: <object>args[count + i] for i, name in enumerate(<tuple>names if names else ())}
    if "ufunc" not in operator_table:
        load("allocdom.ops")
    if "out" in kwargs:
        return operator_table["ufunc"](ufunc, method, inputs, kwargs)
    return marked_as_scalar(operator_table["ufunc"](ufunc, method, inputs, kwargs))


cdef PyMethodDef ARRAY_UFUNC = PyMethodDef(
    "__array_ufunc__", <void*>array_ufunc, METH_FASTCALL | METH_KEYWORDS, NULL
)


@cython.no_gc
cdef class Operators(View):
    def __add__(self, other):
        return binary(ADD, self, other)

    def __radd__(self, other):
        return fresh(ADD, other, self)

    def __iadd__(self, other):
        return in_place(ADD, self, other)

    def __sub__(self, other):
        return binary(SUBTRACT, self, other)

    def __rsub__(self, other):
        return fresh(SUBTRACT, other, self)

    def __isub__(self, other):
        return in_place(SUBTRACT, self, other)

    def __mul__(self, other):
        return NotImplemented if repeats(self, other) else binary(MULTIPLY, self, other)

    def __rmul__(self, other):
        return NotImplemented if repeats(self, other) else fresh(MULTIPLY, other, self)

    def __imul__(self, other):
        return in_place(MULTIPLY, self, other)

    def __truediv__(self, other):
        return binary(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return fresh(DIVIDE, other, self)

    def __itruediv__(self, other):
        return in_place(DIVIDE, self, other)

    def __floordiv__(self, other):
        return binary(FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other):
        return fresh(FLOOR_DIVIDE, other, self)

    def __ifloordiv__(self, other):
        return in_place(FLOOR_DIVIDE, self, other)

    def __mod__(self, other):
        return binary(REMAINDER, self, other)

    def __rmod__(self, other):
        return fresh(REMAINDER, other, self)

    def __imod__(self, other):
        return in_place(REMAINDER, self, other)

    def __matmul__(self, other):
        return binary(MATMUL, self, other)

    def __rmatmul__(self, other):
        return fresh(MATMUL, other, self)

    def __imatmul__(self, other):
        return in_place(MATMUL, self, other)

    def __and__(self, other):
        return binary(AND, self, other)

    def __rand__(self, other):
        return fresh(AND, other, self)

    def __iand__(self, other):
        return in_place(AND, self, other)

    def __or__(self, other):
        return binary(OR, self, other)

    def __ror__(self, other):
        return fresh(OR, other, self)

    def __ior__(self, other):
        return in_place(OR, self, other)

    def __xor__(self, other):
        return binary(XOR, self, other)

    def __rxor__(self, other):
        return fresh(XOR, other, self)

    def __ixor__(self, other):
        return in_place(XOR, self, other)

    def __lshift__(self, other):
        return binary(LEFT_SHIFT, self, other)

    def __rlshift__(self, other):
        return fresh(LEFT_SHIFT, other, self)

    def __ilshift__(self, other):
        return in_place(LEFT_SHIFT, self, other)

    def __rshift__(self, other):
        return binary(RIGHT_SHIFT, self, other)

    def __rrshift__(self, other):
        return fresh(RIGHT_SHIFT, other, self)

    def __irshift__(self, other):
        return in_place(RIGHT_SHIFT, self, other)

    def __divmod__(self, other):
        return np.divmod(self, other)

    def __rdivmod__(self, other):
        return np.divmod(other, self)

    def __pow__(self, other, modulus):
        if modulus is not None:
            return NotImplemented
        if type(other) is int and other == 2:
            return fresh(SQUARE, self, ABSENT)
        if cnp.PyTypeNum_ISFLOAT(self.dtype_id) or cnp.PyTypeNum_ISCOMPLEX(self.dtype_id):  # ndarray's other shortcuts
            if type(other) is float and other == 0.5:
                return fresh(SQRT, self, ABSENT)
            if type(other) is int and other == -1:
                return fresh(RECIPROCAL, self, ABSENT)
        return binary(POWER, self, other)

    def __rpow__(self, other, modulus):
        return fresh(POWER, other, self) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return in_place(POWER, self, other)

    def __neg__(self):
        return fresh(NEGATIVE, self, ABSENT)

    def __pos__(self):
        return fresh(POSITIVE, self, ABSENT)

    def __abs__(self):
        return fresh(ABSOLUTE, self, ABSENT)

    def __invert__(self):
        return fresh(INVERT, self, ABSENT)

    def __richcmp__(self, other, int relation):
        if not (is_usual(other) or holds_numbers(other)):
            return NotImplemented
        return fresh(COMPARISONS[relation], self, other)

    def __hash__(self):
        return hash(self.item()) if self.flags & SCALAR else id(self)

    __array_ufunc__ = PyDescr_NewMethod(Operators, &ARRAY_UFUNC)

"""A buffer's arithmetic and comparison operators, which only hand over to the layers above."""

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.base.loading import load

cnp.import_array()

# The layers above put the functions behind a buffer's other protocols here.
operator_table = operators = {}
ABSENT = object()
cdef Applier apply = load_and_apply
cdef object ADD = np.add, SUBTRACT = np.subtract, MULTIPLY = np.multiply, DIVIDE = np.divide, MATMUL = np.matmul
cdef object POWER = np.power, NEGATIVE = np.negative, ABSOLUTE = np.absolute
cdef tuple COMPARISONS = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)


cdef void set_applier(Applier applier) noexcept:
    global apply
    apply = applier


cdef object load_and_apply(ufunc, a, b, out):
    load("allocdom.ops")
    return apply(ufunc, a, b, out)


@cython.no_gc
cdef class Operators(View):
    def __add__(self, other):
        return apply(ADD, self, other, None)

    def __radd__(self, other):
        return apply(ADD, other, self, None)

    def __iadd__(self, other):
        return apply(ADD, self, other, self)

    def __sub__(self, other):
        return apply(SUBTRACT, self, other, None)

    def __rsub__(self, other):
        return apply(SUBTRACT, other, self, None)

    def __isub__(self, other):
        return apply(SUBTRACT, self, other, self)

    def __mul__(self, other):
        return apply(MULTIPLY, self, other, None)

    def __rmul__(self, other):
        return apply(MULTIPLY, other, self, None)

    def __imul__(self, other):
        return apply(MULTIPLY, self, other, self)

    def __truediv__(self, other):
        return apply(DIVIDE, self, other, None)

    def __rtruediv__(self, other):
        return apply(DIVIDE, other, self, None)

    def __itruediv__(self, other):
        return apply(DIVIDE, self, other, self)

    def __matmul__(self, other):
        return apply(MATMUL, self, other, None)

    def __rmatmul__(self, other):
        return apply(MATMUL, other, self, None)

    def __imatmul__(self, other):
        return apply(MATMUL, self, other, self)

    def __pow__(self, other, modulus):
        return apply(POWER, self, other, None) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return apply(POWER, other, self, None) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return apply(POWER, self, other, self)

    def __neg__(self):
        return apply(NEGATIVE, self, ABSENT, None)

    def __abs__(self):
        return apply(ABSOLUTE, self, ABSENT, None)

    def __richcmp__(self, other, int relation):
        if not isinstance(other, (View, cnp.ndarray, cnp.generic, int, float, complex, list, tuple)):
            return NotImplemented
        return apply(COMPARISONS[relation], self, other, None)

    def __hash__(self):
        return id(self)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if method == "__call__" and len(inputs) <= 2 and not kwargs:
            return apply(ufunc, inputs[0], inputs[1] if len(inputs) == 2 else ABSENT, None)
        if "ufunc" not in operator_table:
            load("allocdom.ops")
        return operator_table["ufunc"](ufunc, method, inputs, kwargs)

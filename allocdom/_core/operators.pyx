"""A buffer's arithmetic and comparison operators, which only hand over to the layers above."""

import functools

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.loading import load

cnp.import_array()


def load_and_apply(name, *arguments):
    load("allocdom.ops")
    return operator_table[name](*arguments)


# The layers above put the functions behind a buffer's operators here.
operators = {
    name: functools.partial(load_and_apply, name) for name in "add subtract multiply divide matmul other ufunc".split()
}
operator_table = operators
cdef object POWER = np.power, NEGATIVE = np.negative, ABSOLUTE = np.absolute
cdef tuple COMPARISONS = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)


@cython.no_gc
cdef class Operators(View):
    def __add__(self, other):
        return operator_table["add"](self, other)

    def __radd__(self, other):
        return operator_table["add"](other, self)

    def __iadd__(self, other):
        return operator_table["add"](self, other, self)

    def __sub__(self, other):
        return operator_table["subtract"](self, other)

    def __rsub__(self, other):
        return operator_table["subtract"](other, self)

    def __isub__(self, other):
        return operator_table["subtract"](self, other, self)

    def __mul__(self, other):
        return operator_table["multiply"](self, other)

    def __rmul__(self, other):
        return operator_table["multiply"](other, self)

    def __imul__(self, other):
        return operator_table["multiply"](self, other, self)

    def __truediv__(self, other):
        return operator_table["divide"](self, other)

    def __rtruediv__(self, other):
        return operator_table["divide"](other, self)

    def __itruediv__(self, other):
        return operator_table["divide"](self, other, self)

    def __matmul__(self, other):
        return operator_table["matmul"](self, other)

    def __rmatmul__(self, other):
        return operator_table["matmul"](other, self)

    def __imatmul__(self, other):
        return operator_table["matmul"](self, other, self)

    def __pow__(self, other, modulus):
        return operator_table["other"](POWER, self, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return operator_table["other"](POWER, other, self) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return operator_table["other"](POWER, self, other, self)

    def __neg__(self):
        return operator_table["other"](NEGATIVE, self)

    def __abs__(self):
        return operator_table["other"](ABSOLUTE, self)

    def __richcmp__(self, other, int relation):
        if not isinstance(other, (View, cnp.ndarray, np.generic, int, float, complex, list, tuple)):
            return NotImplemented
        return operator_table["other"](COMPARISONS[relation], self, other)

    def __hash__(self):
        return id(self)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return operator_table["ufunc"](ufunc, method, inputs, kwargs)

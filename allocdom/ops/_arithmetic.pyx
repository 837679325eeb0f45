"""Arithmetic, and the other ufuncs that reach a buffer through its operators or through NumPy."""

import functools

import numpy as np

from allocdom._core.objects.operators cimport ABSENT, operator_table, set_applier
from allocdom.ops._elementwise cimport Elementwise

from allocdom._core.numpy.guarded import Guarded
from allocdom.linalg import matmul

cdef dict by_ufunc = {}
cdef object MATMUL = np.matmul


cdef Elementwise elementwise(object ufunc):
    """None for any but NumPy's own, which never raise from inside a loop."""
    found = by_ufunc.get(ufunc)
    if found is None and getattr(np, ufunc.__name__, None) is ufunc:
        if ufunc.nin <= 2 and ufunc.nout == 1 and ufunc.signature is None:
            found = by_ufunc[ufunc] = Elementwise(ufunc)
    return <Elementwise>found


cdef Elementwise ADD = elementwise(np.add), SUBTRACT = elementwise(np.subtract)
cdef Elementwise MULTIPLY = elementwise(np.multiply), DIVIDE = elementwise(np.divide)


def add(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a + b`, with NumPy's broadcasting and dtypes.

    Parameters
    ----------
    a, b : array, buffer or number

    Raises
    ------
    ValueError
        If the shapes do not broadcast together.

    Examples
    --------
    >>> ops.add(buf[0], buf[1]).numpy()
    array([6., 5.])
    """
    return ADD.apply(a, b, out, domain, stream, wait)


def subtract(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a - b`, with NumPy's broadcasting and dtypes.

    Parameters
    ----------
    a, b : array, buffer or number

    Raises
    ------
    ValueError
        If the shapes do not broadcast together.

    Examples
    --------
    >>> ops.subtract(buf[0], 1).numpy()
    array([3., 1.])
    """
    return SUBTRACT.apply(a, b, out, domain, stream, wait)


def multiply(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a * b`, with NumPy's broadcasting and dtypes.

    Parameters
    ----------
    a, b : array, buffer or number

    Raises
    ------
    ValueError
        If the shapes do not broadcast together.

    Examples
    --------
    >>> ops.multiply(buf[0], buf[1]).numpy()
    array([8., 6.])
    """
    return MULTIPLY.apply(a, b, out, domain, stream, wait)


def divide(a, b, out=None, *, domain=None, stream=None, wait=False):
    """`a / b`, with NumPy's broadcasting and dtypes.

    Parameters
    ----------
    a, b : array, buffer or number

    Raises
    ------
    ValueError
        If the shapes do not broadcast together.

    Examples
    --------
    >>> ops.divide(buf[0], 2).numpy()
    array([2., 1.])
    """
    return DIVIDE.apply(a, b, out, domain, stream, wait)


@functools.lru_cache(512)
def guarded_method(ufunc, method):
    return Guarded(ufunc if method == "__call__" else getattr(ufunc, method))


cdef object apply_call(ufunc, a, b, out):
    if ufunc is MATMUL:
        return matmul(a, b, out)
    direct = elementwise(ufunc)
    if direct is not None:
        return direct.apply(a, b, out, None, None, False)
    return guarded_method(ufunc, "__call__")(*((a,) if b is ABSENT else (a, b)), out=out)


def apply_ufunc(ufunc, str method, tuple inputs, dict kwargs, /):
    out = kwargs.pop("out", None)
    if out is not None and len(out) == 1:
        out = out[0]
    if method == "__call__" and len(inputs) <= 2 and not kwargs:
        return apply_call(ufunc, inputs[0], inputs[1] if len(inputs) == 2 else ABSENT, out)
    return guarded_method(ufunc, method)(*inputs, out=out, **kwargs)


set_applier(apply_call)
operator_table["ufunc"] = apply_ufunc

"""SciPy's own routines, through the gate and under our rules. SciPy is imported when the first is asked for.

A call with ordinary arrays goes straight to SciPy. Any other goes through a `Shield`.
"""

import functools
import sys

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_Call
from libc.math cimport isfinite, sqrt

from allocdom._core.array.layout cimport Layout, may_share
from allocdom._core.numpy.containers cimport is_atom, leaves_of, map_leaves
from allocdom._core.numpy.guarded cimport Guarded
from allocdom._core.ownership.view cimport layout_of_array

from allocdom._core.base.loading import load
from allocdom._core.numpy.known_functions import parameters_of
from allocdom.linalg._scipy_shield import Shield
from allocdom.linalg._scipy_shortcuts import SHORTCUTS
from allocdom.linalg._scipy_table import ROUTINES

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct Products "PyArray_ArrFuncs":
        void (*dotfunc)(void*, cnp.npy_intp, void*, cnp.npy_intp, void*, cnp.npy_intp, void*) noexcept nogil
    Products* products_of "PyDataType_GetArrFuncs"(cnp.dtype descr)
    object PyArray_Scalar(void* value, cnp.dtype descr, void* base)

SCIPY_NAMES = tuple(sorted(ROUTINES))

cdef object LinAlgError = np.linalg.LinAlgError
cdef cnp.dtype FLOAT32 = np.dtype("f"), FLOAT64 = np.dtype("d")
cdef Products* SINGLE = products_of(FLOAT32)
cdef Products* DOUBLE = products_of(FLOAT64)
cdef Py_ssize_t SINGLE_RUN = 1 << 13  # so many float32 squares are added up before the sum moves to float64


cdef inline bint is_single(cnp.ndarray array) noexcept:
    return cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT)


cdef bint is_ordinary_array(cnp.ndarray array) noexcept:
    """Not empty, of one of LAPACK's dtypes, and fit for SciPy as it is."""
    cdef int axis
    if not (
        (is_single(array) or cnp.PyArray_TYPE(array) in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE))
        and cnp.PyArray_ISNOTSWAPPED(array) and cnp.PyArray_ISALIGNED(array)
    ):
        return False
    for axis in range(array.ndim):
        if array.shape[axis] == 0 or array.strides[axis] & (cnp.PyArray_ITEMSIZE(array) - 1):
            return False
    return True


cdef inline Py_ssize_t count_reals(cnp.ndarray array) noexcept:
    return cnp.PyArray_NBYTES(array) // (4 if is_single(array) else 8)


cdef double dot_with_itself(char* data, Py_ssize_t count, bint single) noexcept nogil:
    cdef double total = 0
    cdef float part
    cdef Py_ssize_t start = 0
    if not single:
        DOUBLE.dotfunc(data, 8, data, 8, &total, count, NULL)
    while single and start < count:
        SINGLE.dotfunc(data + 4 * start, 4, data + 4 * start, 4, &part, min(SINGLE_RUN, count - start), NULL)
        total += part
        start += SINGLE_RUN
    return total


cdef double sum_of_squares(cnp.ndarray packed) noexcept:
    cdef bint single = is_single(packed)
    cdef Py_ssize_t count = count_reals(packed)
    cdef char* data = packed.data
    if count < SINGLE_RUN:
        return dot_with_itself(data, count, single)
    with nogil:
        return dot_with_itself(data, count, single)


cdef inline bint is_surely_finite(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISONESEGMENT(array) and isfinite(sum_of_squares(array))


cdef bint are_ordinary(object values, bint* finite) except -1:
    """Also clears `finite` unless a quick look shows that all the arrays are."""
    for value in values:
        if cnp.PyArray_CheckExact(value):
            if not is_ordinary_array(<cnp.ndarray>value):
                return False
            finite[0] = finite[0] and is_surely_finite(<cnp.ndarray>value)
        elif type(value) is float:
            finite[0] &= isfinite(<double>value) != 0
        elif not (is_atom(value) or type(value) is tuple and are_ordinary(value, finite)):
            return False
    return True


cdef bint may_alias(cnp.ndarray array, object arguments) except -1:
    cdef Layout layout = layout_of_array(array), other
    for value in arguments:
        if cnp.PyArray_Check(value):
            other = layout_of_array(<cnp.ndarray>value)
            if may_share(&layout, &other):
                return True
        elif type(value) is tuple and may_alias(array, value):
            return True
    return False


cdef object detached(object leaf, object arguments):
    """For the smallest matrices, some routines return their input."""
    return leaf.copy("K") if cnp.PyArray_Check(leaf) and may_alias(<cnp.ndarray>leaf, arguments) else leaf


cdef object viewed(object value):
    """An array over the value's own memory, if it has any that SciPy could return or write to."""
    return np.asarray(value) if hasattr(value, "__array__") or hasattr(value, "__buffer__") else value


cdef object quick_norm(cnp.ndarray array):
    """The default norm in one pass, or None if the sum of squares overflows or may have lost digits to underflow."""
    cdef bint single = is_single(array)
    cdef double total = sum_of_squares(array if cnp.PyArray_ISONESEGMENT(array) else array.copy("K"))
    cdef float rounded
    if not (1e-20 < total < 1e38 if single else 1e-270 < total < 1e308):
        return None
    total = sqrt(total)
    rounded = <float>total
    if array.ndim == 1:  # SciPy gives a Python float for a vector, and NumPy's scalar for the rest.
        return rounded if single else total
    return PyArray_Scalar(<void*>&rounded if single else <void*>&total, FLOAT32 if single else FLOAT64, NULL)


@cython.final
cdef class ScipyRoutine(Guarded):
    cdef object shield, shortcut
    cdef int least_ndim           # of the first argument in an ordinary call
    cdef Py_ssize_t check_position  # of `check_finite`, or -1 if the routine does not check by default
    cdef bint is_norm

    def __init__(self, str name, function, *, bint copy, bint stands_in):
        """As a stand-in for SciPy's, it may overwrite a plain array that is writable, if it is told to."""
        Guarded.__init__(self, function, copy=copy)
        routine = ROUTINES[name]
        positional, names = parameters_of(function)
        self.name, self.shield = name, Shield(name, function, routine)
        self.shape_rule, self.shortcut = self.shield.plan, SHORTCUTS.get(name) if stands_in else None
        self.is_known = self.may_use_blas = True
        self.loses_arrays, self.is_norm = name != "norm", name == "norm"
        self.trusted_with_arrays = stands_in
        self.least_ndim = 2 if name == "sqrtm" else 0
        self.check_position = -1
        if "check_finite" in names and name != "matmul_toeplitz":
            self.check_position = positional.index("check_finite") if "check_finite" in positional else len(positional)

    def __reduce__(self):
        return (through_scipy, (self.name,)) if self.trusted_with_arrays else Guarded.__reduce__(self)

    cdef object apply(self, tuple args, dict kwargs):
        cdef bint finite = len(args) <= self.check_position and "check_finite" not in kwargs
        cdef bint overwrites = self.is_told_to_overwrite(args, kwargs)
        if self.is_norm and len(args) == 1 and not kwargs and cnp.PyArray_CheckExact(args[0]):
            result = quick_norm(args[0]) if is_ordinary_array(args[0]) else None
            if result is not None:
                return result
        if (
            overwrites or not are_ordinary(args, &finite) or kwargs and not are_ordinary(kwargs.values(), &finite)
            or self.least_ndim and not (args and getattr(args[0], "ndim", 0) >= self.least_ndim)
        ):
            result = self.shield.call(args, kwargs, overwrites)
            if overwrites:
                return result
            return map_leaves(result, detached, tuple([viewed(leaf) for leaf in leaves_of((args, kwargs))]))
        if finite and self.shortcut is not None:
            result = PyObject_Call(self.shortcut, args, kwargs)
            if result is not NotImplemented:
                return result
        try:
            # SciPy's check costs more than ours, and for a small array more than the arithmetic.
            result = PyObject_Call(self.function, args, {**kwargs, "check_finite": False} if finite else kwargs)
        except LinAlgError as error:
            self.shield.explain(error, args, kwargs)
            raise
        return map_leaves(result, detached, (args, tuple(kwargs.values())) if kwargs else args)


cdef object original(str name):
    """Looks in the modules that define them, since a program may have put our routines in the public one."""
    load("scipy.linalg")
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("scipy.linalg.") and module_name.count(".") == 2 and name in vars(module):
            if name in getattr(module, "__all__", ()) and getattr(vars(module)[name], "__module__", "") == module_name:
                return vars(module)[name]
    return getattr(load("scipy.linalg"), name)


@functools.cache
def through_scipy(str name):
    """The member of `scipy.linalg`, guarded if it is a function."""
    if name in ROUTINES:
        return ScipyRoutine(name, original(name), copy=True, stands_in=True)
    if name not in load("scipy.linalg").__all__:
        raise AttributeError(f"module 'allocdom.linalg' has no attribute {name!r}")
    member = original(name)
    return Guarded(member) if callable(member) and not isinstance(member, type) else member


def routine_for(function, bint copy):
    """What `guarded` makes of the function if it is in our table. Otherwise None."""
    name = getattr(function, "__name__", None)
    is_listed = name in ROUTINES and function is original(name)
    return ScipyRoutine(name, function, copy=copy, stands_in=False) if is_listed else None

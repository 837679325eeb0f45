"""The methods of an ndarray that a buffer has too. NumPy does their work, through the gate."""

import functools
import operator

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_Call

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.dispatch.transfer cimport read_element
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.numpy.functions cimport call_numpy, own_routine
from allocdom._core.numpy.guarded cimport Guarded
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.holds cimport is_watched
from allocdom._core.ownership.view cimport View, layout_of

from allocdom._core.base.loading import load
from allocdom._core.objects.array_attributes import Flags, Flat

cnp.import_array()


cdef extern from "Python.h":
    object PyMethod_New(object function, object instance)


cdef class Method:
    """One of ndarray's methods. What calls it is made when it is first asked for, which keeps the import quick."""

    cdef object function
    cdef str name
    cdef bint in_place, on_copy

    def __init__(self, *, bint in_place=False, bint on_copy=False):
        """`on_copy` is for a method that gives no array. Like `numpy()`, it then waits, and works on every kind."""
        self.in_place, self.on_copy = in_place, on_copy

    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        if self.function is None:
            method = getattr(np.ndarray, self.name)
            if self.on_copy:
                general = functools.partial(call_on_copy, method)
            else:
                general = Guarded(method, writes_first=self.in_place)
            function = MethodCall(self.name, own_routine(self.name), general)
            with cython.critical_section(self):
                if self.function is None:  # Another thread may be using the one that it made.
                    self.function = function
        return self.function if instance is None else PyMethod_New(self.function, instance)


def call_on_copy(method, view, /, *args, **kwargs):
    return method(view.numpy(), *args, **kwargs)


@cython.final
cdef class MethodCall:
    cdef object routine  # of ours, to be tried first, or None
    cdef object general
    cdef dict __dict__

    def __init__(self, name, routine, general):
        self.routine, self.general = routine, general
        self.__name__, self.__qualname__ = name, f"Buffer.{name}"
        self.__doc__ = f"As `numpy.ndarray.{name}`. Arrays and scalars among its results are buffers."

    def __call__(self, *args, **kwargs):
        result = NotImplemented if self.routine is None else PyObject_Call(self.routine, args, kwargs)
        return PyObject_Call(self.general, args, kwargs) if result is NotImplemented else result


cdef object only_element(View view):
    cdef Layout layout = layout_of(view)
    if element_count(&layout) != 1:
        raise ValueError(f"only a buffer with one element is a number, and this has shape {view.shape}")
    if view.allocation.holds != NULL or view.allocation.flags & DEVICE_ONLY or is_watched(view.allocation):
        return view.numpy().flat[0]  # It waits for streams.
    return read_element(view, view.data)


@cython.no_gc
cdef class ArrayMethods(ViewMethods):
    all = Method()
    any = Method()
    argmax = Method()
    argmin = Method()
    argpartition = Method()
    argsort = Method()
    choose = Method()
    clip = Method()
    compress = Method()
    cumprod = Method()
    cumsum = Method()
    dot = Method()
    max = Method()
    mean = Method()
    min = Method()
    nonzero = Method()
    prod = Method()
    repeat = Method()
    round = Method()
    searchsorted = Method()
    std = Method()
    sum = Method()
    take = Method()
    trace = Method()
    var = Method()
    partition = Method(in_place=True)
    put = Method(in_place=True)
    sort = Method(in_place=True)
    tobytes = Method(on_copy=True)
    tofile = Method(on_copy=True)
    tolist = Method(on_copy=True)

    def conjugate(self):
        """The complex conjugate. As in NumPy, that of a real buffer is the buffer itself.

        Examples
        --------
        >>> print(dom.array([1 + 2j]).conj())
        [1.-2.j]
        """
        return np.conjugate(self) if descr_of(self.dtype_id).kind == b"c" else self

    def conj(self):
        """Short for `conjugate`.

        Examples
        --------
        >>> buf.conj() is buf
        True
        """
        return self.conjugate()

    @property
    def flags(self):
        """`c_contiguous`, `f_contiguous` and `writeable`, as an ndarray has them. They cannot be set."""
        return Flags(self.c_contiguous, self.f_contiguous, not self.readonly)

    @property
    def flat(self):
        """The elements in C order, to iterate over, index or assign to."""
        return Flat(self)

    @flat.setter
    def flat(self, value):
        Flat(self)[:] = value

    def item(self, *index):
        """One element, as a Python number. It waits for streams, and works on every kind.

        Parameters
        ----------
        *index : int or tuple of int
            A position along each axis, or one among all the elements.

        Raises
        ------
        ValueError
            If no index is given, and there is not exactly one element.

        Examples
        --------
        >>> buf[:1, :1].item(), buf.item(1, 1)
        (4.0, 3.0)
        """
        if not index:
            return only_element(self).item()
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        if len(index) == 1 and self.dimensions != 1:
            index = np.unravel_index(range(self.size)[index[0]], self.shape)
        return self[(*map(operator.index, index), ...)].item()

    def __float__(self):
        if cnp.PyTypeNum_ISCOMPLEX(self.dtype_id):
            raise TypeError("a complex buffer is not a float: take its real part")
        return float(only_element(self))

    def __int__(self):
        return int(only_element(self))

    def __trunc__(self):
        return int(self)

    def __complex__(self):
        return complex(only_element(self))

    def __bool__(self):
        if self.dimensions and self.size != 1:
            raise ValueError(f"the truth value of a buffer of shape {self.shape} is ambiguous: use any() or all()")
        return bool(only_element(self))

    def __index__(self):
        if self.dimensions or descr_of(self.dtype_id).kind not in b"iu":
            raise TypeError("only a 0-d buffer of integers can be an index")
        return int(only_element(self))

    def __round__(self, digits=None):
        if self.dimensions:
            raise TypeError("round() takes only a 0-d buffer: use its round() method")
        return round(only_element(self), digits)

    def __contains__(self, value):
        return bool(np.any(self == value))

    def __array_function__(self, function, types, tuple args, dict kwargs, /):
        return call_numpy(self, function, types, args, kwargs)

    def __array_namespace__(self, *, api_version=None):
        domain = <object>acting_for(self.allocation.domain)
        return load("allocdom.interop._array_api").namespace_for(domain, api_version)

    def to_device(self, device, /, *, stream=None):
        """The array API's way to say `to(device=device)`. A buffer that is already there is returned as it is.

        Parameters
        ----------
        device : int or str

        Examples
        --------
        >>> buf.to_device(buf.device) is buf
        True
        """
        return self if device == self.device else self.to(device=device, stream=stream)

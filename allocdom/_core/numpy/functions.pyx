"""NumPy's functions on buffers (NEP 18).

The rule: a function passes the gate, and the arrays that it gives are buffers of the acting domain. The tables here
name the functions that give views or no array at all, or that write to their first argument.
"""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject_Call

from allocdom._core.numpy.containers cimport map_leaves, map_values
from allocdom._core.numpy.guarded cimport Guarded
from allocdom._core.numpy.views cimport call_on_outlines, rearranged
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.leases cimport leased_array, new_export
from allocdom._core.ownership.view cimport is_buffer

from allocdom._core.base.loading import load
from allocdom._core.numpy.known_functions import parameters_of

cnp.import_array()

GIVE_VIEWS = frozenset(
    "array_split broadcast_to diagonal dsplit expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis rollaxis "
    "rot90 sliding_window_view split squeeze swapaxes transpose unstack vsplit".split()
)
READS_ELEMENTS_AT = {"flip": 0, "unstack": 1}  # With so many axes, these two give scalars instead.
VIEW_EACH_ARGUMENT = frozenset("atleast_1d atleast_2d atleast_3d".split())
READ_ONLY_ATTRIBUTES = frozenset("can_cast common_type iscomplexobj isrealobj ndim result_type shape size".split())
COMPARE_ADDRESSES = frozenset("may_share_memory shares_memory".split())
GIVE_NO_ARRAY = frozenset(
    "allclose array2string array_equal array_equiv array_repr array_str einsum_path min_scalar_type save savetxt "
    "savez savez_compressed".split()
)
WRITE_TO_THE_FIRST = frozenset("copyto fill_diagonal place put put_along_axis putmask".split())
ARE_MEMBERS = frozenset("astype imag ravel real reshape".split())  # of a buffer, which knows when a view will do

cdef object ORDINARY = np.ndarray.__array_function__
cdef dict routes = {}


cdef class Route:
    """How one function is called on buffers. By default, it is guarded."""

    cdef object function  # without NumPy's dispatch, which would come back here for a buffer in an unknown container
    cdef str name, first_name
    cdef Guarded guarded

    def __init__(self, function):
        self.function, self.name = getattr(function, "__wrapped__", function), function.__name__
        self.first_name = (*parameters_of(function)[0], "")[0]
        self.guarded = Guarded(function, writes_first=self.name in WRITE_TO_THE_FIRST)
        self.guarded.function = self.function

    cdef object call(self, View like, tuple args, dict kwargs):
        return self.call_guarded(args, kwargs, None)

    cdef inline object call_guarded(self, tuple args, dict kwargs, domain):
        return self.guarded.call(args, kwargs, kwargs.pop("out", None) if kwargs else None, domain, None, False)


cdef class Creation(Route):
    """It came here because a buffer was given as `like=`."""

    cdef object call(self, View like, tuple args, dict kwargs):
        return self.call_guarded(args, kwargs, <object>acting_for(like.allocation.domain))


cdef class Rearrangement(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        if not is_buffer(args[0]) or (<View>args[0]).dimensions == READS_ELEMENTS_AT.get(self.name):
            return self.call_guarded(args, kwargs, None)
        return rearranged(self.function, args[0], args[1:], kwargs)


cdef class EachRearranged(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        results = [rearranged(self.function, each, (), {}) if is_buffer(each) else self.function(each) for each in args]
        return results[0] if len(results) == 1 else tuple(results)


cdef class Broadcasting(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        shape = np.broadcast_shapes(*[np.shape(each) for each in args])
        return tuple([
            each if is_buffer(each) and each.shape == shape else np.broadcast_to(each, shape, **kwargs) for each in args
        ])


cdef class AttributeQuery(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        return PyObject_Call(self.function, args, kwargs)


cdef class AddressQuery(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        return call_on_outlines(self.function, args, kwargs)


cdef object exported(object leaf, object unused):
    return leased_array(new_export(<View>leaf, False, False), False) if is_buffer(leaf) else leaf


cdef class ValueQuery(Route):
    """With no result to charge, it needs no acting domain. It reads as `numpy.asarray` does."""

    cdef object call(self, View like, tuple args, dict kwargs):
        return PyObject_Call(self.function, map_leaves(args, exported, None), map_values(kwargs, exported, None))


cdef class Member(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        if not is_buffer(args[0]):
            return self.call_guarded(args, kwargs, None)
        member = getattr(args[0], self.name)
        if self.name == "reshape" and len(args) == 3:  # The method would take the order for a length.
            return member(args[1], order=args[2], **kwargs)
        if self.name == "reshape" and "shape" in kwargs:
            return member(kwargs.pop("shape"), **kwargs)
        if self.name == "astype":
            kwargs.pop("device", None)
        return member(*args[1:], **kwargs) if callable(member) else member


cdef class NanToNum(Route):
    cdef object call(self, View like, tuple args, dict kwargs):
        if (args[1] if len(args) > 1 else kwargs.get("copy", True)):
            return self.call_guarded(args, kwargs, None)
        cleaned = self.call_guarded((args[0], True, *args[2:]), {k: v for k, v in kwargs.items() if k != "copy"}, None)
        args[0][...] = cleaned
        return args[0]


cdef class KernelFirst(Route):
    cdef object routine

    def __init__(self, function, routine):
        Route.__init__(self, function)
        self.routine = routine

    cdef object call(self, View like, tuple args, dict kwargs):
        result = PyObject_Call(self.routine, args, kwargs)
        return self.call_guarded(args, kwargs, None) if result is NotImplemented else result


cdef dict ROUTE_TYPES = {
    **dict.fromkeys(GIVE_VIEWS, Rearrangement),
    **dict.fromkeys(VIEW_EACH_ARGUMENT, EachRearranged),
    **dict.fromkeys(READ_ONLY_ATTRIBUTES, AttributeQuery),
    **dict.fromkeys(COMPARE_ADDRESSES, AddressQuery),
    **dict.fromkeys(GIVE_NO_ARRAY, ValueQuery),
    **dict.fromkeys(ARE_MEMBERS, Member),
    "broadcast_arrays": Broadcasting,
    "nan_to_num": NanToNum,
}


cdef object own_routine(str name):
    """For the function or method of this name, or None. It gives NotImplemented for calls that it leaves to NumPy."""
    return load("allocdom.ops._numpy_functions").ROUTINES.get(name)


cdef Route new_route(object function):
    name, module = function.__name__, str(function.__module__)
    if not hasattr(function, "__wrapped__"):
        return Creation(function)
    if module.partition(".")[0] != "numpy":
        return Route(function)
    routine = own_routine(name) if module in ("numpy", "numpy.linalg") else None
    if routine is None and module == "numpy.linalg":
        routine = load("allocdom.interop._numpy_linalg").ROUTINES.get(name)
    if routine is not None:
        return KernelFirst(function, routine)
    return ROUTE_TYPES.get(name, Route)(function)


cdef object call_numpy(View like, object function, object types, tuple args, dict kwargs):
    """`like` is the buffer that NumPy asked. Other libraries' arrays get their own turn."""
    for each in types:
        if each is not type(like) and not issubclass(each, View) and each.__array_function__ is not ORDINARY:
            return NotImplemented
    cdef Route route = routes.get(function)
    if route is None:
        route = routes[function] = new_route(function)
    if kwargs:
        kwargs = kwargs.copy()
        if not args and route.first_name in kwargs:
            args = (kwargs.pop(route.first_name),)
    return route.call(like, args, kwargs)

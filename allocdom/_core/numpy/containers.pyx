"""Replaces the leaves of nested arguments and results. Containers keep their types, and the originals never change.

The containers are tuples, lists, dicts, dataclasses and namespaces, and their subclasses. Anything else is a leaf.
"""

import copy
import dataclasses
from types import SimpleNamespace

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from allocdom._core.ownership.view cimport is_buffer

cnp.import_array()

cdef int DEEPEST_NESTING = 32


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Slot:
    """Stands in a container for a value that was moved to a list."""


cdef Slot slot_for(object value, list values):
    cdef Slot slot = Slot.__new__(Slot)
    slot.index = len(values)
    values.append(value)
    return slot


cdef object map_leaves(object value, LeafFunction function, object state):
    """A container in which `function(leaf, state)` changes nothing is returned as it is."""
    return visit(value, function, state, 0, None)


cdef dict map_values(dict keywords, LeafFunction function, object state):
    """The same for keyword arguments. The result is always a new dict."""
    return {key: visit(value, function, state, 1, None) for key, value in keywords.items()}


cdef object note_leaf(object leaf, object found):
    (<list>found).append(leaf)
    return leaf


cdef list leaves_of(object value):
    cdef list found = []
    visit(value, note_leaf, found, 0, None)
    return found


cdef object visit(object value, LeafFunction function, object state, int depth, dict seen):
    """`seen` maps the ids of the objects met so far to what became of them. It is None before the first."""
    if type(value) is tuple or type(value) is list:
        if depth > DEEPEST_NESTING:
            raise ValueError(f"tuples and lists may nest at most {DEEPEST_NESTING} deep")
        if type(value) is tuple:
            return visit_tuple(<tuple>value, function, state, depth + 1, seen)
        items = tuple(<list>value)
        mapped = visit_tuple(items, function, state, depth + 1, seen)
        return value if mapped is items else list(mapped)
    if (
        is_buffer(value) or type(value) is Slot or cnp.PyArray_Check(value) or is_atom(value)
        or isinstance(value, cnp.generic) or depth > DEEPEST_NESTING or not is_container(value)
    ):
        return function(value, state)
    if seen is None:
        seen = {}
    if id(value) not in seen:
        seen[id(value)] = value  # what a reference back to it from inside gets
        seen[id(value)] = visit_object(value, function, state, depth + 1, seen)
    return seen[id(value)]


cdef tuple visit_tuple(tuple items, LeafFunction function, object state, int depth, dict seen):
    cdef tuple mapped = PyTuple_New(len(items))
    cdef bint changed = False
    cdef Py_ssize_t i
    for i in range(len(items)):
        item = visit(items[i], function, state, depth, seen)
        changed |= item is not items[i]
        Py_INCREF(item)
        PyTuple_SET_ITEM(mapped, i, item)
    return mapped if changed else items


cdef bint is_container(object value) except -1:
    if isinstance(value, tuple):
        return not hasattr(value, "n_sequence_fields")  # Those are C structures, which `tuple` cannot rebuild.
    return isinstance(value, (list, dict, SimpleNamespace)) or hasattr(type(value), "__dataclass_fields__")


cdef list field_names(object value):
    """SciPy's result tuples keep further fields as public attributes."""
    if hasattr(type(value), "__dataclass_fields__"):
        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    has_fields = isinstance(value, (tuple, SimpleNamespace))
    return [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")] if has_fields else []


cdef object visit_object(object value, LeafFunction function, object state, int depth, dict seen):
    cdef list names = field_names(value)
    cdef dict entries = dict(dict.items(value)) if isinstance(value, dict) else {}
    cdef tuple items = tuple(value if isinstance(value, (tuple, list)) else entries.values())
    cdef tuple parts = items + tuple([getattr(value, name) for name in names])
    cdef tuple mapped = visit_tuple(parts, function, state, depth, seen)
    if mapped is parts:
        return value
    # No constructor is called: its parameters are unknown, and it may check or convert what it is given.
    if isinstance(value, tuple):
        rebuilt = tuple.__new__(type(value), mapped[:len(items)])
        getattr(rebuilt, "__dict__", {}).update(getattr(value, "__dict__", ()))
    else:
        rebuilt = copy.copy(value)
        if rebuilt is value:  # It says that it cannot change, so it has to stay whole.
            raise TypeError(f"a {type(value).__name__} cannot be copied, so the arrays in it cannot be replaced")
        if isinstance(value, list):
            list.__setitem__(rebuilt, slice(None), mapped[:len(items)])
        elif entries:
            dict.update(rebuilt, zip(entries, mapped))
    for name, field in zip(names, mapped[len(items):]):
        object.__setattr__(rebuilt, name, field)
    return rebuilt

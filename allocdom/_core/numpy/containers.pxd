cimport cython

ctypedef object (*LeafFunction)(object leaf, object state)


@cython.final
@cython.no_gc
cdef class Slot:
    cdef Py_ssize_t index


cdef Slot slot_for(object value, list values)
cdef object map_leaves(object value, LeafFunction function, object state)
cdef dict map_values(dict keywords, LeafFunction function, object state)
cdef list leaves_of(object value)


cdef inline bint is_atom(object value) noexcept:
    """The commonest values that are not arrays, and can neither hold one nor be called."""
    return value is None or type(value) is bool or type(value) is int or type(value) is float or type(value) is str

from allocdom._core.array.layout cimport Layout

# Each fills `result`, whose arrays have room for MAX_DIMS entries.
cdef bint apply_index(Layout* source, object index, Layout* result) except -1
cdef bint apply_reshape(Layout* source, object shape, tuple more, bint fortran, Layout* result) except -1
cdef int apply_transpose(Layout* source, object axes, Layout* result) except -1
cdef int apply_itemsize(Layout* source, int itemsize, Layout* result) except -1

cdef int parse_axis(object axis, int ndim) except -1
cdef bint parse_order(object order) except -1


cdef inline bint is_fortran(object order) except -1:
    return order is not None and parse_order(order)

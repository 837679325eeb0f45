from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


cdef enum:
    MAX_DIMS = 64  # as in NumPy

cdef extern from *:
    ctypedef struct PyLongObject
    long long_or_overflow "PyLong_AsLongAndOverflow"(object value, int* overflow)
    bint is_compact "PyUnstable_Long_IsCompact"(PyLongObject* value)
    Py_ssize_t compact_value "PyUnstable_Long_CompactValue"(PyLongObject* value)
    PyObject** tuple_items "PySequence_Fast_ITEMS"(object items)
    bint multiply_overflows "__builtin_mul_overflow"(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* product) nogil
    bint add_overflows "__builtin_add_overflow"(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* total) nogil

# It borrows its arrays. Strides are in bytes.
cdef struct Layout:
    char* data
    Py_ssize_t* shape
    Py_ssize_t* strides
    int ndim
    int itemsize

# Storage for a layout that is being worked out.
cdef struct Dims:
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t strides[MAX_DIMS]

cdef Py_ssize_t largest_size

cdef int parse_integers(object values, Py_ssize_t* parsed, str what) except -1
cdef Py_ssize_t refuse_shape(Py_ssize_t* shape, int ndim) except -1
cdef tuple as_tuple(Py_ssize_t* values, int count)
cdef int check_inside(Layout* layout, char* start, Py_ssize_t nbytes, int alignment) except -1
cdef uint64_t width_modulo(Layout* layout, Py_ssize_t period) noexcept nogil
cdef bint may_share(Layout* a, Layout* b) noexcept nogil
cdef bint same_elements(Layout* a, Layout* b) noexcept nogil
cdef bint covers(Layout* outer, Layout* inner) noexcept nogil
cdef uint64_t checksum(Layout* layout) noexcept nogil
cdef int broadcast_into(Py_ssize_t* shape, int ndim, Py_ssize_t* other, int other_ndim) noexcept nogil


cdef inline bint read_plain_int(object value, Py_ssize_t* parsed) noexcept:
    cdef int overflow = 1
    if PyLong_CheckExact(value):
        if is_compact(<PyLongObject*>value):
            parsed[0] = compact_value(<PyLongObject*>value)
            return True
        parsed[0] = long_or_overflow(value, &overflow)
    return not overflow


cdef inline int parse_shape(object shape, Py_ssize_t* parsed) except -1:
    return 1 if read_plain_int(shape, parsed) else parse_integers(shape, parsed, "shape")


cdef inline Py_ssize_t checked_nbytes(Py_ssize_t* shape, int ndim, Py_ssize_t itemsize) except -1:
    cdef Py_ssize_t nbytes = itemsize
    cdef bint empty = False
    cdef int axis
    for axis in range(ndim):
        if shape[axis] == 0:
            empty = True
        elif shape[axis] < 0 or multiply_overflows(nbytes, shape[axis], &nbytes) or nbytes > largest_size:
            return refuse_shape(shape, ndim)
    return 0 if empty else nbytes


cdef inline void pack_strides(Layout* layout, bint fortran) noexcept nogil:
    cdef Py_ssize_t stride = layout.itemsize
    cdef int step, axis
    for step in range(layout.ndim):
        axis = step if fortran else layout.ndim - 1 - step
        layout.strides[axis] = stride
        stride *= layout.shape[axis] or 1


cdef inline Py_ssize_t element_count(Layout* layout) noexcept nogil:
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(layout.ndim):
        count *= layout.shape[axis]
    return count


cdef inline bint is_packed(Layout* layout, bint fortran) noexcept nogil:
    cdef Py_ssize_t stride = layout.itemsize
    cdef bint packed = True
    cdef int step, axis
    for step in range(layout.ndim):
        axis = step if fortran else layout.ndim - 1 - step
        packed &= layout.shape[axis] == 1 or layout.strides[axis] == stride
        stride *= layout.shape[axis]
    return packed or stride == 0


cdef inline bint is_only_fortran(Layout* layout) noexcept nogil:
    """Whether a copy or a result should keep Fortran order."""
    return layout.ndim > 1 and not is_packed(layout, False) and is_packed(layout, True)


cdef inline bint same_shape(Layout* layout, Py_ssize_t* shape, int ndim) noexcept nogil:
    cdef int axis
    if layout.ndim != ndim:
        return False
    for axis in range(ndim):
        if layout.shape[axis] != shape[axis]:
            return False
    return True


cdef inline bint extent(Layout* layout, uint64_t* low, uint64_t* high) noexcept nogil:
    """The addresses [low, high) that a valid layout spans. False if it is empty."""
    cdef Py_ssize_t reach, below = 0, above = layout.itemsize
    cdef int axis
    for axis in range(layout.ndim):
        if layout.shape[axis] == 0:
            low[0] = high[0] = <uint64_t>layout.data
            return False
        reach = (layout.shape[axis] - 1) * layout.strides[axis]
        below += min(reach, 0)
        above += max(reach, 0)
    low[0] = <uint64_t>layout.data + below
    high[0] = <uint64_t>layout.data + above
    return True

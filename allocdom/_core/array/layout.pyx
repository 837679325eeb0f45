"""Arithmetic on shapes and strides."""

from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from allocdom._core.base.sizes import MAX_BYTES, format_size

largest_size = MAX_BYTES


cdef int parse_integers(object values, Py_ssize_t* parsed, str what) except -1:
    """Reads an int or a sequence of ints, and returns their number."""
    cdef Py_ssize_t i
    if type(values) is not tuple:
        several = isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0)
        return parse_integers(tuple(values[:MAX_DIMS + 1]) if several else (values,), parsed, what)
    if len(<tuple>values) > MAX_DIMS:
        raise ValueError(f"a buffer has at most {MAX_DIMS} dimensions")
    for i in range(len(<tuple>values)):
        if not read_plain_int(<object>tuple_items(values)[i], &parsed[i]):
            item = (<tuple>values)[i]
            if not PyIndex_Check(item) or type(item) is bool:
                raise TypeError(f"{what} must be made of ints, not {type(item).__name__}")
            parsed[i] = PyNumber_AsSsize_t(item, ValueError)
    return len(<tuple>values)


cdef Py_ssize_t refuse_shape(Py_ssize_t* shape, int ndim) except -1:
    lengths = as_tuple(shape, ndim)
    if min(lengths) < 0:
        raise ValueError(f"the shape {lengths} has a negative length")
    raise ValueError(f"the shape {lengths} is too large: a buffer holds at most {format_size(MAX_BYTES)}")


cdef tuple as_tuple(Py_ssize_t* values, int count):
    cdef int i
    return tuple([values[i] for i in range(count)])


cdef int check_inside(Layout* layout, char* start, Py_ssize_t nbytes, int alignment) except -1:
    """Raises unless an untrusted layout is aligned and lies in [start, start + nbytes)."""
    cdef Py_ssize_t low = <size_t>layout.data - <size_t>start, high = low, reach
    cdef size_t address_bits = <size_t>layout.data
    cdef bint outside = False
    cdef int axis
    if checked_nbytes(layout.shape, layout.ndim, layout.itemsize):
        outside = add_overflows(high, layout.itemsize, &high)
        for axis in range(layout.ndim):
            outside |= multiply_overflows(layout.shape[axis] - 1, layout.strides[axis], &reach)
            outside |= add_overflows(low, reach, &low) if reach < 0 else add_overflows(high, reach, &high)
            if layout.shape[axis] > 1:
                address_bits |= layout.strides[axis]
    if outside or low < 0 or high > nbytes:
        raise ValueError(
            f"{layout.itemsize}-byte items with shape {as_tuple(layout.shape, layout.ndim)} and strides "
            f"{as_tuple(layout.strides, layout.ndim)}, from byte {layout.data - start}, "
            f"do not lie inside the allocation's {nbytes} bytes"
        )
    if address_bits & (alignment - 1):
        raise ValueError(f"the view is not aligned: its dtype needs multiples of {alignment} bytes")
    return 0


cdef uint64_t width_modulo(Layout* layout, Py_ssize_t period) noexcept nogil:
    """How far past its lowest byte the layout reaches, once whole periods are taken out."""
    cdef uint64_t width = layout.itemsize
    cdef int axis
    for axis in range(layout.ndim):
        if layout.strides[axis] % period:
            width += (layout.shape[axis] - 1) * labs(layout.strides[axis])
    return width


cdef bint interleaved(Layout* a, Layout* b, uint64_t low_a, uint64_t low_b) noexcept nogil:
    """Whether one of a's strides is a period in which the two keep to separate parts."""
    cdef uint64_t period, distance
    cdef int axis
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis]:
            period = labs(a.strides[axis])
            distance = (low_b % period + period - low_a % period) % period
            if width_modulo(a, period) <= distance and distance + width_modulo(b, period) <= period:
                return True
    return False


cdef bint may_share(Layout* a, Layout* b) noexcept nogil:
    """False only if no byte is in both."""
    cdef uint64_t low_a, high_a, low_b, high_b
    if not (extent(a, &low_a, &high_a) and extent(b, &low_b, &high_b)) or high_a <= low_b or high_b <= low_a:
        return False
    return a.data == b.data or not (interleaved(a, b, low_a, low_b) or interleaved(b, a, low_b, low_a))


cdef bint same_elements(Layout* a, Layout* b) noexcept nogil:
    """Whether each index names the same bytes in both."""
    cdef int axis
    if a.data != b.data or a.itemsize != b.itemsize or not same_shape(a, b.shape, b.ndim):
        return False
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef bint covers(Layout* outer, Layout* inner) noexcept nogil:
    """True only if every byte of `inner` is in `outer`."""
    cdef uint64_t low, high, inner_low, inner_high
    if not (is_packed(outer, False) or is_packed(outer, True)):
        return same_elements(outer, inner)
    extent(outer, &low, &high)
    extent(inner, &inner_low, &inner_high)
    return low <= inner_low and inner_high <= high


cdef int broadcast_into(Py_ssize_t* shape, int ndim, Py_ssize_t* other, int other_ndim) noexcept nogil:
    """Widens `shape` to take `other` in. Returns the new number of dimensions, or -1 if they clash."""
    cdef int axis, added = max(other_ndim - ndim, 0)
    if added:
        ndim = other_ndim
        for axis in range(ndim - 1, -1, -1):
            shape[axis] = shape[axis - added] if axis >= added else 1
    shape += ndim - other_ndim
    for axis in range(other_ndim):
        if shape[axis] == 1:
            shape[axis] = other[axis]
        elif other[axis] != 1 and other[axis] != shape[axis]:
            return -1
    return ndim


cdef uint64_t checksum(Layout* layout) noexcept nogil:
    """Of the bytes of all elements."""
    cdef Layout part = Layout(layout.data, layout.shape + 1, layout.strides + 1, layout.ndim - 1, layout.itemsize)
    cdef uint64_t total = 0, word
    cdef Py_ssize_t i, nbytes = element_count(layout) * layout.itemsize
    cdef bint packed = is_packed(layout, False) or is_packed(layout, True)
    for i in range((nbytes + 7) // 8 if packed else layout.shape[0] if layout.strides[0] else 1):
        word = 0
        if not packed:
            word = checksum(&part)
            part.data += layout.strides[0]
        elif 8 * i + 8 <= nbytes:
            memcpy(&word, layout.data + 8 * i, 8)
        else:
            memcpy(&word, layout.data + 8 * i, nbytes - 8 * i)
        total = ((total << 23 | total >> 41) ^ word) * 0x9E3779B97F4A7C15ULL
    return total

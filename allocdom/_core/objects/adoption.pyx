"""Buffers over memory that something else allocated.

Memory that we made, or that an adopted allocation already keeps alive, only gets another view. Anything else gets an
allocation of its own, which shares its access state with those that it overlaps.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport UNSTORABLE, dtype_id_of, dtype_table, id_of_format
from allocdom._core.array.layout cimport (
    Dims, check_inside, checked_nbytes, extent, pack_strides, parse_integers, parse_shape,
)
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.memory.places cimport SHARED, find_place, host_place
from allocdom._core.numpy.allocator cimport allocation_of_array
from allocdom._core.ownership.access cimport join_overlapping
from allocdom._core.ownership.address_index cimport Listing, find_adopted, find_own, list_range, unlist_range
from allocdom._core.ownership.allocation cimport COLLECTABLE, NUMPY_OWNED, Allocation, Keeper, adopt_memory, place_of
from allocdom._core.ownership.guards cimport Guard
from allocdom._core.ownership.leases cimport Lease
from allocdom._core.ownership.view cimport COUNTED, READONLY, check_not_freed, layout_of, layout_of_array, view_of

cnp.import_array()

# The layers above add functions here for other protocols: (domain, object) gives a buffer, or None.
adopters = []


cdef extern from "Python.h":
    bint PyObject_IS_GC(object value)

cdef struct Request:
    uint64_t low, high     # the addresses to adopt
    PyObject* adoption
    Allocation* enclosing  # an adopted allocation that has them all, whose domain and kind they keep


@cython.final
@cython.no_gc_clear
cdef class Adoption(Keeper):
    """Keeps adopted memory alive, and lets it be found when it is adopted again."""

    cdef object kept
    cdef object source  # what `kept` has its memory from
    cdef bint exported  # whether `kept` holds an export of the source, which stops it from being resized or closed
    cdef Listing listing

    cdef void retire(self, Allocation* allocation) noexcept:
        unlist_range(&self.listing)
        if allocation.flags & COLLECTABLE:
            Py_INCREF(self)  # The allocation is about to drop the reference that `adopt_anew` took from it.
        self.source = self.kept = None


cdef inline object base_of(object value):
    """What an ndarray or a memoryview has its memory from, or None."""
    if isinstance(value, memoryview):
        exporter = <void*>PyMemoryView_GET_BUFFER(value).obj
        return <object>exporter if exporter else None
    return cnp.get_array_base(<cnp.ndarray>value) if isinstance(value, cnp.ndarray) else None


cdef Adoption new_adoption(object kept):
    cdef Adoption adoption = Adoption.__new__(Adoption)
    adoption.kept = adoption.source = kept
    while cnp.PyArray_CheckExact(adoption.source) or isinstance(adoption.source, memoryview):
        base = base_of(adoption.source)
        if base is None:
            break
        adoption.exported = isinstance(adoption.source, memoryview) and not isinstance(base, cnp.ndarray)
        adoption.source = base
    return adoption


cdef bint may_refer_to_buffers(object kept) noexcept:
    """Whether the garbage collector could follow a cycle through the object. It cannot see into a plain ndarray."""
    return PyObject_IS_GC(base_of(kept) if isinstance(kept, memoryview) else kept)


cdef View view_behind(object source):
    """The buffer that an ndarray or memoryview leads back to, if any."""
    while isinstance(source, (cnp.ndarray, memoryview)):
        source = base_of(source)
    if isinstance(source, Guard):
        return (<Guard>source).view
    if isinstance(source, Lease):
        return (<Lease>source).view
    return source if isinstance(source, View) else None


cdef inline bint encloses(Allocation* allocation, Request* request) noexcept:
    cdef uint64_t start = <uint64_t>allocation.address
    return start <= request.low and request.high <= start + allocation.nbytes


cdef bint can_serve(Allocation* allocation, void* context) noexcept:
    """Whether an adopted allocation already keeps alive all that the request needs kept."""
    cdef Request* request = <Request*>context
    cdef PyObject* earlier = allocation.keeper
    if allocation.flags & SHARED:  # We mapped it ourselves.
        return allocation.buffers or not encloses(allocation, request)
    if not (allocation.buffers and encloses(allocation, request)):
        return False
    if request.enclosing == NULL:
        request.enclosing = allocation
    return (
        (<Adoption>earlier).source is (<Adoption>request.adoption).source
        and (<Adoption>earlier).exported >= (<Adoption>request.adoption).exported
    )


cdef Allocation* existing_allocation(Request* request) except? NULL:
    """The allocation in which the request needs only a view, or NULL."""
    kept = (<Adoption>request.adoption).kept
    cdef View view = view_behind(kept)
    if view is not None and encloses(view.allocation, request):
        return view.allocation
    cdef Allocation* allocation = allocation_of_array(kept)
    if allocation == NULL or not encloses(allocation, request):
        allocation = find_own(request.low, request.high)
    if allocation == NULL:
        allocation = find_adopted(request.low, request.high, can_serve, request)
    if allocation and not encloses(allocation, request):
        raise ValueError(
            f"the {request.high - request.low} bytes at {request.low:#x} lie partly inside allocation {allocation.id} "
            f"of domain {(<Owner>allocation.domain).name!r}, and partly outside it"
        )
    return allocation


cdef View adopt_anew(Owner owner, Place place, Request* request, Layout* layout, int dtype_id, int flags):
    cdef Adoption adoption = <Adoption>request.adoption
    if request.enclosing:
        owner, place = <Owner>request.enclosing.domain, place_of(request.enclosing)
    cdef bint collectable = may_refer_to_buffers(adoption.kept)
    cdef Allocation* allocation = adopt_memory(owner, place, <char*>request.low, request.high - request.low, adoption)
    allocation.flags |= COLLECTABLE if collectable else 0
    view = view_of(allocation, layout, dtype_id, flags)
    if collectable:
        Py_DECREF(adoption)  # The collector cannot see the allocation's reference, so only the views' may count.
    list_range(&adoption.listing, allocation)
    join_overlapping(allocation)
    return view


cdef View adopt_layout(Owner owner, Place place, Layout* layout, int dtype_id, bint readonly, object keeper):
    cdef Adoption adoption = new_adoption(keeper)
    cdef Request request = Request(0, 0, <PyObject*>adoption, NULL)
    cdef Allocation* allocation
    cdef int flags = COUNTED | (READONLY if readonly else 0), revived = 0
    cdef bint filled = extent(layout, &request.low, &request.high)
    check_inside(layout, <char*>request.low, request.high - request.low, dtype_table[dtype_id].alignment)
    with cython.critical_section(bookkeeping_lock):
        allocation = existing_allocation(&request) if filled else NULL
        if allocation == NULL:
            return adopt_anew(owner, place, &request, layout, dtype_id, flags)
        if allocation.flags & NUMPY_OWNED and not allocation.buffers:
            allocation.buffers = revived = 1  # It was never freed: it has had no buffer yet.
        view = view_of(allocation, layout, dtype_id, flags)
        allocation.buffers -= revived
    check_not_freed(view, None)
    return view


def adopt_strided(Owner owner, size_t address, shape, strides, dtype, kind, device, bint readonly, keeper):
    """For the protocols that other modules speak. With no `strides`, the elements are packed in C order."""
    cdef Dims dims
    cdef int dtype_id = dtype_id_of(dtype), ndim = parse_shape(shape, dims.shape)
    cdef Layout layout = Layout(<char*>address, &dims.shape[0], &dims.strides[0], ndim, dtype_table[dtype_id].itemsize)
    if checked_nbytes(dims.shape, ndim, layout.itemsize) and address == 0:
        raise ValueError("an array that is not empty has a null pointer")
    if strides is None:
        pack_strides(&layout, False)
    elif parse_integers(strides, dims.strides, "strides") != ndim:
        raise ValueError(f"the shape {shape} and the strides {strides} differ in length")
    return adopt_layout(owner, find_place(kind, device), &layout, dtype_id, readonly, keeper)


def start_of_allocation(View buffer):
    """The address and the size of the whole allocation."""
    check_not_freed(buffer, None)
    return <size_t>buffer.allocation.address, buffer.allocation.nbytes


cdef View adopt_array(Owner owner, cnp.ndarray array):
    cdef Layout layout = layout_of_array(array)
    return adopt_layout(owner, host_place, &layout, dtype_id_of(array.descr), not cnp.PyArray_ISWRITEABLE(array), array)


cdef View adopt_exporter(Owner owner, object source):
    export = PyMemoryView_FromObject(source)  # It also stops a bytearray or an mmap from being resized or closed.
    cdef Py_buffer* facts = PyMemoryView_GET_BUFFER(export)
    cdef Layout layout = Layout(<char*>facts.buf, facts.shape, facts.strides, facts.ndim, facts.itemsize)
    if facts.suboffsets:
        raise BufferError("memory with suboffsets is not one strided array, and cannot be adopted")
    cdef int dtype_id = id_of_format(facts.format)
    if dtype_table[dtype_id].itemsize != facts.itemsize or dtype_id == UNSTORABLE:
        dtype_id = dtype_id_of(cnp.PyArray_FROM_O(export).dtype)  # NumPy reads every format.
    return adopt_layout(owner, host_place, &layout, dtype_id, facts.readonly, export)


cdef View adopt_object(Owner owner, object source):
    cdef Layout layout
    cdef View view
    if isinstance(source, cnp.ndarray):
        return adopt_array(owner, source)
    if isinstance(source, View):
        view = <View>source
        check_not_freed(view, None)
        layout = layout_of(view)
        return view_of(view.allocation, &layout, view.dtype_id, COUNTED | view.flags & READONLY)
    if PyObject_CheckBuffer(source) and not hasattr(source, "__dlpack__"):
        return adopt_exporter(owner, source)
    for adopter in adopters:
        view = adopter(owner, source)
        if view is not None:
            return view
    raise TypeError(f"cannot adopt {type(source).__name__}: it exports no memory. Domain.array makes a copy.")

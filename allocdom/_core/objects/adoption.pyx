"""Buffers over memory that something else allocated."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport UNSTORABLE, dtype_id_of, dtype_table, id_of_format
from allocdom._core.array.layout cimport (
    Dims, check_inside, checked_nbytes, extent, pack_strides, parse_integers, parse_shape,
)
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.memory.places cimport find_place, host_place
from allocdom._core.numpy.allocator cimport allocation_of_array
from allocdom._core.ownership.address_index cimport Listing, allocation_around, encloses, list_range, unlist_range
from allocdom._core.ownership.allocation cimport NUMPY_OWNED, Allocation, adopt_memory
from allocdom._core.ownership.guards cimport Guard
from allocdom._core.ownership.leases cimport Lease
from allocdom._core.ownership.view cimport COUNTED, READONLY, check_not_freed, layout_of, layout_of_array, view_of

cnp.import_array()

# The layers above add functions here for other protocols: (domain, object) gives a buffer, or None.
adopters = []


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Keeper:
    """Keeps adopted memory alive, and lets it be found when it is adopted again."""

    cdef object owner
    cdef Listing listing

    def __dealloc__(self):
        with cython.critical_section(bookkeeping_lock):
            unlist_range(&self.listing)


cdef View view_behind(object source):
    """The buffer that an ndarray or memoryview leads back to, if any."""
    while True:
        if isinstance(source, cnp.ndarray):
            source = cnp.get_array_base(<cnp.ndarray>source)
        elif isinstance(source, memoryview):
            exporter = <void*>PyMemoryView_GET_BUFFER(source).obj
            source = <object>exporter if exporter else None
        elif isinstance(source, Guard):
            return (<Guard>source).view
        elif isinstance(source, Lease):
            return (<Lease>source).view
        else:
            return source if isinstance(source, View) else None


cdef Allocation* existing_allocation(uint64_t* span, object keeper) except? NULL:
    """The allocation that already covers these addresses: one set of bytes has one access state."""
    cdef View view = view_behind(keeper)
    if view is not None and encloses(view.allocation, span):
        return view.allocation
    cdef Allocation* numpys = allocation_of_array(keeper)
    return numpys if numpys else allocation_around(span)


cdef View adopt_layout(Owner owner, Place place, Layout* layout, int dtype_id, bint readonly, object keeper):
    cdef uint64_t span[2]
    cdef Keeper record = Keeper.__new__(Keeper)
    cdef Allocation* allocation = NULL
    cdef int revived = 0
    cdef bint filled = extent(layout, &span[0], &span[1])
    check_inside(layout, <char*>span[0], span[1] - span[0], dtype_table[dtype_id].alignment)
    with cython.critical_section(bookkeeping_lock):
        if filled:
            allocation = existing_allocation(span, keeper)
        if allocation != NULL and allocation.flags & NUMPY_OWNED and not allocation.buffers:
            allocation.buffers = revived = 1  # It was never freed: it has had no buffer yet.
        if allocation == NULL:
            record.owner = keeper
            allocation = adopt_memory(owner, place, <char*>span[0], span[1] - span[0], record)
            list_range(&record.listing, allocation)
        view = view_of(allocation, layout, dtype_id, COUNTED | (READONLY if readonly else 0))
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
    cdef int dtype_id = id_of_format(facts.format)
    if dtype_table[dtype_id].itemsize != facts.itemsize or dtype_id == UNSTORABLE or facts.suboffsets:
        return adopt_array(owner, cnp.PyArray_FROM_O(export))  # NumPy reads every format.
    return adopt_layout(owner, host_place, &layout, dtype_id, facts.readonly, export)


cdef View adopt_object(Owner owner, object source):
    cdef Layout layout
    cdef View view
    if isinstance(source, cnp.ndarray):
        return adopt_array(owner, source if cnp.PyArray_CheckExact(source) else np.asarray(source))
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

"""NumPy's allocator (NEP 49), served from a domain's host pool."""

import threading

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, strcpy

from allocdom._core.array.dtypes cimport UNSTORABLE, array_dtype_id
from allocdom._core.array.layout cimport Layout, element_count, largest_size
from allocdom._core.base.system cimport bookkeeping_lock, is_uniquely_referenced
from allocdom._core.memory.places cimport Place, host_place
from allocdom._core.numpy.address_table cimport AddressTable, add_entry, look_up, pop_entry, reserve_entry, resize_table
from allocdom._core.ownership.allocation cimport NUMPY_OWNED, allocate, drop_view
from allocdom._core.ownership.view cimport COUNTED, layout_of_array, view_of

from allocdom._core.numpy.new_threads import cover_new_threads
from allocdom.errors import OutOfMemoryError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator
    object PyDataMem_SetHandler(object capsule)

cdef extern from "Python.h":
    bint PyGILState_Check() nogil
    object PyErr_GetRaisedException()
    object PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)
    void* PyCapsule_GetContext(PyObject* capsule)
    int PyCapsule_SetContext(object capsule, void* context)

# These two call functions that need the GIL, where it is known to be held.
ctypedef void* (*Obtain)(void*, size_t, bint) noexcept nogil
ctypedef void (*Discard)(void*) noexcept nogil

cdef AddressTable by_address  # NumPy gives back only an address, and sometimes a wrong size.
cdef object recent = None


cdef void* obtain_or_raise(Owner owner, size_t nbytes, bint zeroed) except NULL:
    cdef PyObject* place = <PyObject*>host_place
    cdef Allocation* allocation
    if nbytes > <size_t>largest_size:
        raise MemoryError
    with cython.critical_section(bookkeeping_lock):
        reserve_entry(&by_address)
        allocation = allocate(owner, <Place>place, nbytes, owner.default_alignment, zeroed)
        allocation.views = allocation.leases = 1
        allocation.flags |= NUMPY_OWNED
        add_entry(&by_address, allocation)
    return allocation.address


ctypedef void* (*Unchecked)(Owner, size_t, bint) noexcept


cdef void* obtain(void* handler, size_t nbytes, bint zeroed) noexcept:
    cdef PyObject* owner = <PyObject*>(<Handler>handler).owner
    # A `try` would cost more than the allocation, so the error is picked up by hand.
    cdef void* address = (<Unchecked>obtain_or_raise)(<Owner>owner, nbytes, zeroed)
    if address == NULL:
        (<Handler>handler).refusal = PyErr_GetRaisedException()
    return address


cdef void discard(void* address) noexcept:
    cdef Allocation* allocation
    with cython.critical_section(bookkeeping_lock):
        allocation = pop_entry(&by_address, address)
        if allocation:
            allocation.leases -= 1
            drop_view(allocation)


cdef inline void* obtain_anywhere(void* handler, size_t nbytes, bint zeroed) noexcept nogil:
    if PyGILState_Check():
        return (<Obtain><void*>obtain)(handler, nbytes, zeroed)
    return obtain_with_gil(handler, nbytes, zeroed)


cdef void* obtain_with_gil(void* handler, size_t nbytes, bint zeroed) noexcept with gil:
    return obtain(handler, nbytes, zeroed)


cdef void* numpy_malloc(void* handler, size_t nbytes) noexcept nogil:
    return obtain_anywhere(handler, nbytes, False)


cdef void* numpy_calloc(void* handler, size_t count, size_t size) noexcept nogil:
    return NULL if size and count > <size_t>-1 // size else obtain_anywhere(handler, count * size, True)


cdef void numpy_free(void* handler, void* address, size_t wrong_size) noexcept nogil:
    if PyGILState_Check():
        (<Discard><void*>discard)(address)
    else:
        discard_with_gil(address)


cdef void discard_with_gil(void* address) noexcept with gil:
    discard(address)


cdef void* numpy_realloc(void* handler, void* address, size_t nbytes) noexcept with gil:
    cdef void* moved = obtain(handler, nbytes, False)
    if moved and address:
        with cython.critical_section(bookkeeping_lock):
            nbytes = min(nbytes, look_up(&by_address, address).nbytes)
        memcpy(moved, address, nbytes)
        discard(address)
    return moved


@cython.final
@cython.no_gc
cdef class Handler:
    """Every array keeps its handler's capsule, which keeps this, which keeps the domain."""

    cdef Owner owner
    cdef object refusal  # the last reason for giving NumPy no memory
    cdef PyDataMem_Handler table

    def __cinit__(self, Owner owner):
        cdef PyDataMem_Handler* table = &self.table
        self.owner = owner
        strcpy(table.name, "allocdom")
        table.version = 1
        table.allocator = PyDataMemAllocator(<void*>self, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free)


cdef void drop_handler(PyObject* capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))


cdef object new_handler(Owner owner):
    cdef Handler handler = Handler(owner)
    capsule = PyCapsule_New(&handler.table, "mem_handler", drop_handler)
    PyCapsule_SetContext(capsule, <void*>handler)
    Py_INCREF(handler)
    return capsule


cdef object borrow_handler(Owner owner):
    """For one short call: the last one again, if no array or context has kept it."""
    global recent
    with cython.critical_section(bookkeeping_lock):
        if recent is None or not is_uniquely_referenced(<PyObject*>recent):
            recent = new_handler(owner)
        (<Handler>recent_handler()).owner = owner
        return recent


cdef inline void* recent_handler() noexcept:
    return PyCapsule_GetContext(<PyObject*>recent)


cdef void retire_handler() noexcept:
    """Follows that call, so that the spare handler keeps no domain alive."""
    global recent
    with cython.critical_section(bookkeeping_lock):
        if recent is not None and not is_uniquely_referenced(<PyObject*>recent):
            recent = None
        elif recent is not None:
            (<Handler>recent_handler()).owner = (<Handler>recent_handler()).refusal = None


cdef int raise_refusal(object capsule) except -1:
    """Raises what NumPy's own MemoryError stands for, if it was ours."""
    cdef Handler handler = <Handler>PyCapsule_GetContext(<PyObject*>capsule)
    refusal, handler.refusal = handler.refusal, None
    if isinstance(refusal, OutOfMemoryError):
        raise refusal from None
    return 0


cdef object install(object capsule):
    """Makes it this context's handler, and returns the one before."""
    return PyDataMem_SetHandler(capsule)


cdef Allocation* allocation_of_array(object array) noexcept:
    """The allocation that we made for an ndarray or for its base, or NULL. Runs under `bookkeeping_lock`."""
    while cnp.PyArray_Check(array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return look_up(&by_address, cnp.PyArray_DATA(<cnp.ndarray>array))
        array = cnp.get_array_base(<cnp.ndarray>array)
    return NULL


cdef View claim_array(cnp.ndarray array, Owner owner):
    """A buffer on the array's own allocation, if the owner made it for this array alone. Otherwise None.

    The caller holds the only reference to the array, and drops it next.
    """
    cdef PyObject* base = cnp.PyArray_BASE(array)
    cdef PyObject* root = base if base else <PyObject*>array
    cdef Layout layout = layout_of_array(array)
    cdef Allocation* allocation
    cdef int dtype_id = array_dtype_id(array)
    if base and not (cnp.PyArray_CheckExact(<object>base) and is_uniquely_referenced(base)):
        return None
    if (
        dtype_id == UNSTORABLE
        or not (cnp.PyArray_CHKFLAGS(<cnp.ndarray>root, cnp.NPY_ARRAY_OWNDATA) and cnp.PyArray_ISALIGNED(array))
    ):
        return None
    with cython.critical_section(bookkeeping_lock):
        allocation = look_up(&by_address, cnp.PyArray_DATA(<cnp.ndarray>root))
        if allocation == NULL or allocation.domain != <PyObject*>owner or allocation.buffers:
            return None
        if allocation.nbytes != <size_t>(element_count(&layout) * layout.itemsize):
            return None
        allocation.buffers = 1  # so that it does not look freed
        view = view_of(allocation, &layout, dtype_id, COUNTED)
        allocation.buffers -= 1
        allocation.flags &= ~NUMPY_OWNED
    return view


@cython.final
cdef class NumpyAllocator:
    """A `with` block in which NumPy's arrays come from a domain."""

    cdef Owner owner
    cdef object previous, previous_profiler
    cdef bint threads

    def __cinit__(self, Owner owner not None, bint threads):
        self.owner, self.threads = owner, threads

    def __enter__(self):
        if self.previous is not None:
            raise RuntimeError("this block is already open: call numpy_allocator() for each block")
        if self.threads:
            self.previous_profiler = cover_new_threads(self.install)
        self.previous = install(new_handler(self.owner))
        return self.owner

    def __exit__(self, error_type, error, trace, /):
        previous, self.previous = self.previous, None
        if previous is not None:
            install(previous)
            if self.threads:
                threading.setprofile(self.previous_profiler)

    def install(self):
        """Covers the calling thread for good: for use as a thread pool's `initializer`."""
        install(new_handler(self.owner))


resize_table(&by_address, 256)

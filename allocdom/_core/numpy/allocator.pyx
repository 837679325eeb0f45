"""NumPy's allocator (NEP 49), served from a domain's host pool.

NumPy keeps its current handler in a context variable. A context can be copied, and a copy cannot be reached to put the
earlier handler back. So a handler whose block has ended passes requests on to the one that was in effect before it.
"""

import functools

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.string cimport memcpy, memset, strcpy

from allocdom._core.array.dtypes cimport UNSTORABLE, array_dtype_id
from allocdom._core.array.layout cimport Layout, element_count, largest_size
from allocdom._core.base.system cimport bookkeeping_lock, current_thread, is_uniquely_referenced, likely, unlikely
from allocdom._core.memory.places cimport Place, host_place
from allocdom._core.numpy.address_table cimport (
    FEWEST_SLOTS, AddressTable, add_entry, look_up, pop_entry, reserve_entry, resize_table,
)
from allocdom._core.numpy.spares cimport MOST_SPARES, drop_spares, keep_spare, reuse_spare
from allocdom._core.ownership.allocation cimport NUMPY_OWNED, allocate, drop_view
from allocdom._core.ownership.view cimport COUNTED, layout_of_array, view_of

from allocdom._core.base import new_threads
from allocdom._core.budgets.refusals import with_refusal
from allocdom.errors import OutOfMemoryError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyObject* PyDataMem_DefaultHandler
    PyObject* PyArray_HANDLER(cnp.ndarray array)
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object capsule)

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef struct PyThreadState:
        PyObject* context
    ctypedef void (*CapsuleDestructor)(PyObject*) noexcept
    PyThreadState* PyThreadState_Get()
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLasti(PyFrameObject* frame)
    bint PyGILState_Check() nogil
    object PyErr_GetRaisedException()
    object PyCapsule_New(void* pointer, const char* name, CapsuleDestructor destructor)
    void* PyCapsule_GetPointer(PyObject* capsule, const char* name)
    CapsuleDestructor PyCapsule_GetDestructor(PyObject* capsule)
    void* PyCapsule_GetContext(PyObject* capsule)
    int PyCapsule_SetContext(object capsule, void* context)

# These two call functions that need the GIL, where it is known to be held.
ctypedef void* (*Obtain)(void*, size_t, bint) noexcept nogil
ctypedef void (*Discard)(void*, void*, size_t) noexcept nogil

cdef AddressTable by_address  # NumPy gives back only an address, and sometimes a wrong size.
cdef PyDataMemAllocator* stock = &(
    <PyDataMem_Handler*>PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler")
).allocator
cdef list thread_capsules = []  # one for each open block that covers new threads, oldest first


cdef inline Handler handler_in(object capsule):
    """None if the capsule is NumPy's own, or another library's."""
    if PyCapsule_GetDestructor(<PyObject*>capsule) != drop_handler:
        return None
    return <Handler>PyCapsule_GetContext(<PyObject*>capsule)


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


cdef void note_refusal(Handler handler) noexcept:
    # Code that allocates again while its first MemoryError is pending gets an error that tells nothing.
    error = PyErr_GetRaisedException()
    if handler.refusal is None or isinstance(error, OutOfMemoryError):
        handler.refusal = error


cdef inline void* obtain_from(Handler handler, PyObject* owner, size_t nbytes, bint zeroed) noexcept:
    # A `try` would cost more than the allocation, so the error is picked up by hand.
    cdef void* address = (<Unchecked>obtain_or_raise)(<Owner>owner, nbytes, zeroed)
    if address == NULL:
        note_refusal(handler)
    return address


cdef inline void* obtain(void* handler, size_t nbytes, bint zeroed) noexcept:
    cdef void* address
    with cython.critical_section(bookkeeping_lock):
        if unlikely((<Handler>handler).ended | (<Handler>handler).notes_calls):
            return obtain_slowly(<Handler>handler, nbytes, zeroed)
        address = reuse_spare(&(<Handler>handler).spares, <PyObject*>(<Handler>handler).owner, nbytes)
        if unlikely(address == NULL):
            return obtain_from(<Handler>handler, <PyObject*>(<Handler>handler).owner, nbytes, zeroed)
    return memset(address, 0, nbytes) if zeroed else address


cdef void* obtain_slowly(Handler handler, size_t nbytes, bint zeroed) noexcept:
    # After its block, a handler still serves the asyncio tasks that the block created. They run on its thread.
    while handler is not None and handler.ended and (handler.owner is None or handler.thread != current_thread()):
        handler = handler_in(handler.outer)
    if handler is None:
        return stock.calloc(stock.ctx, nbytes, 1) if zeroed else stock.malloc(stock.ctx, nbytes)
    cdef void* address = obtain_from(handler, <PyObject*>handler.owner, nbytes, zeroed)
    if handler.notes_calls and handler.thread == current_thread():
        note_call(&handler.last_call, address)
    return address


cdef void note_call(LastCall* call, void* address) noexcept:
    cdef PyFrameObject* frame = PyEval_GetFrame()
    cdef int instruction = PyFrame_GetLasti(frame) if frame else -1
    if frame != call.frame or instruction != call.instruction:
        call.frame, call.instruction, call.count = frame, instruction, 0
    if address != NULL:  # In a loop, one call looks like the next, so the newest entries replace the oldest.
        call.addresses[call.count % MOST_NOTED] = address
        call.ids[call.count % MOST_NOTED] = look_up(&by_address, address).id
        call.count += 1


cdef bint release(void* address) noexcept:
    """Returns whether the address was a domain's. Runs under `bookkeeping_lock`."""
    cdef Allocation* allocation = pop_entry(&by_address, address)
    if allocation:
        allocation.leases -= 1
        drop_view(allocation)
    return allocation != NULL


cdef inline void discard(void* handler, void* address, size_t wrong_size) noexcept:
    cdef Allocation* allocation
    with cython.critical_section(bookkeeping_lock):
        allocation = look_up(&by_address, address)
        if unlikely(allocation == NULL) or unlikely((<Handler>handler).taken_back is not None) or unlikely(
            not keep_spare(&(<Handler>handler).spares, allocation, <PyObject*>(<Handler>handler).owner)
        ):
            discard_slowly(<Handler>handler, address, wrong_size)


cdef void discard_slowly(Handler handler, void* address, size_t wrong_size) noexcept:
    if handler.taken_back is not None and <size_t>address in handler.taken_back:
        return
    if not release(address):
        stock.free(stock.ctx, address, wrong_size)


cdef void take_back(Handler handler, void* address, uint64_t id) noexcept:
    """Frees the memory of one of the handler's arrays that nobody can reach any more, unless that has happened."""
    cdef Allocation* allocation
    if handler.taken_back is None:
        handler.taken_back = set()
    with cython.critical_section(bookkeeping_lock):
        allocation = look_up(&by_address, address)
        if allocation != NULL and allocation.id == id:
            handler.taken_back.add(<size_t>address)  # The array may be garbage in a cycle, and be dropped after all.
            release(address)


cdef inline void* obtain_anywhere(void* handler, size_t nbytes, bint zeroed) noexcept nogil:
    if likely(PyGILState_Check()):
        return (<Obtain><void*>obtain)(handler, nbytes, zeroed)
    return obtain_with_gil(handler, nbytes, zeroed)


cdef void* obtain_with_gil(void* handler, size_t nbytes, bint zeroed) noexcept with gil:
    return obtain(handler, nbytes, zeroed)


cdef void* numpy_malloc(void* handler, size_t nbytes) noexcept nogil:
    return obtain_anywhere(handler, nbytes, False)


cdef void* numpy_calloc(void* handler, size_t count, size_t size) noexcept nogil:
    return NULL if size and count > <size_t>-1 // size else obtain_anywhere(handler, count * size, True)


cdef void numpy_free(void* handler, void* address, size_t wrong_size) noexcept nogil:
    if likely(PyGILState_Check()):
        (<Discard><void*>discard)(handler, address, wrong_size)
    else:
        discard_with_gil(handler, address, wrong_size)


cdef void discard_with_gil(void* handler, void* address, size_t wrong_size) noexcept with gil:
    discard(handler, address, wrong_size)


cdef void* numpy_realloc(void* handler, void* address, size_t nbytes) noexcept with gil:
    """The memory stays with whoever gave it, whether or not the handler's block has ended."""
    cdef Allocation* old
    cdef void* moved
    if address == NULL:
        return obtain(handler, nbytes, False)
    with cython.critical_section(bookkeeping_lock):
        old = look_up(&by_address, address)
        if old == NULL:
            return stock.realloc(stock.ctx, address, nbytes)
        moved = obtain_from(<Handler>handler, old.domain, nbytes, False)
    if moved:
        memcpy(moved, address, min(nbytes, old.nbytes))
        discard(handler, address, 0)
    return moved


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Handler:
    """Every array keeps its handler's capsule, which keeps this."""

    def __dealloc__(self):
        if not self.ended:
            with cython.critical_section(bookkeeping_lock):
                drop_spares(&self.spares, &by_address)


cdef void drop_handler(PyObject* capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))


cdef object new_capsule(Owner owner):
    cdef Handler handler = Handler.__new__(Handler)
    cdef PyDataMem_Handler* table = &handler.table
    handler.owner, handler.spares.room = owner, MOST_SPARES
    strcpy(table.name, "allocdom")
    table.version = 1
    table.allocator = PyDataMemAllocator(<void*>handler, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free)
    capsule = PyCapsule_New(table, "mem_handler", drop_handler)
    PyCapsule_SetContext(capsule, <void*>handler)
    Py_INCREF(handler)
    return capsule


cdef object first_in_service(object capsule):
    """Skips the handlers that serve nobody any more."""
    cdef Handler handler = handler_in(capsule)
    while handler is not None and handler.owner is None:
        capsule = handler.outer
        handler = handler_in(capsule)
    return capsule


cdef Handler enter_handler(Owner owner):
    """Makes NumPy allocate from the owner in this context, until `leave_handler`."""
    capsule = new_capsule(owner)
    cdef Handler handler = handler_in(capsule)
    handler.outer = PyDataMem_SetHandler(capsule)
    handler.thread, handler.context = current_thread(), PyThreadState_Get().context
    return handler


cdef int leave_handler(Handler handler) except -1:
    """Handlers may be left in any order, and from any context."""
    cdef bint is_current = (
        handler.context == PyThreadState_Get().context and handler_in(PyDataMem_GetHandler()) is handler
    )
    with cython.critical_section(bookkeeping_lock):
        handler.outer, handler.ended, handler.notes_calls = first_in_service(handler.outer), True, False
        drop_spares(&handler.spares, &by_address)
        if not is_current:
            handler.owner = None
    if is_current:
        PyDataMem_SetHandler(handler.outer)
    return 0


cdef int raise_refusal_behind(object error, Handler handler) except -1:
    """NumPy's own MemoryError names neither a domain nor a limit. If the handler's refusal caused it, raises that."""
    refusal, handler.refusal = handler.refusal, None
    if isinstance(refusal, OutOfMemoryError) and error is not None:
        explained = with_refusal(error, refusal)
        if explained is not error:
            raise explained from None
    return 0


cdef Handler handler_of_array(cnp.ndarray array):
    """None unless the array owns memory that it got through one of our handlers."""
    return handler_in(<object>PyArray_HANDLER(array)) if PyArray_HANDLER(array) else None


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


def install_capsule(capsule):
    PyDataMem_SetHandler(capsule)


@cython.final
cdef class NumpyAllocator:
    """A `with` block in which NumPy's arrays come from a domain."""

    cdef Owner owner
    cdef Handler handler
    cdef object thread_capsule, thread_setup
    cdef bint threads

    def __cinit__(self, Owner owner not None, bint threads):
        self.owner, self.threads = owner, threads

    def __enter__(self):
        if self.handler is not None:
            raise RuntimeError("this block is already open: call numpy_allocator() for each block")
        if self.threads:
            self.cover_threads()
        self.handler = enter_handler(self.owner)
        return self.owner

    def __exit__(self, error_type, error, trace, /):
        handler, self.handler = self.handler, None
        if handler is not None:
            leave_handler(handler)
            if self.threads:
                self.uncover_threads()
            raise_refusal_behind(error, handler)

    def install(self):
        """Covers the calling thread for good: for use as a thread pool's `initializer`."""
        PyDataMem_SetHandler(new_capsule(self.owner))

    cdef int cover_threads(self) except -1:
        """Other threads get a handler of their own, which falls back only on blocks that cover threads too."""
        capsule = self.thread_capsule = new_capsule(self.owner)
        with cython.critical_section(bookkeeping_lock):
            handler_in(capsule).outer = thread_capsules[len(thread_capsules) - 1] if thread_capsules else (
                <object>PyDataMem_DefaultHandler
            )
            thread_capsules.append(capsule)
        self.thread_setup = functools.partial(install_capsule, capsule)
        new_threads.add_setup(self.thread_setup)
        return 0

    cdef int uncover_threads(self) except -1:
        cdef Handler handler = handler_in(self.thread_capsule)
        with cython.critical_section(bookkeeping_lock):
            thread_capsules.remove(self.thread_capsule)
            handler.outer, handler.ended, handler.owner = first_in_service(handler.outer), True, None
            drop_spares(&handler.spares, &by_address)
        new_threads.remove_setup(self.thread_setup)
        self.thread_capsule = self.thread_setup = None
        return 0


with cython.critical_section(bookkeeping_lock):
    resize_table(&by_address, FEWEST_SLOTS)

"""Guards: the `with` blocks in which the host reads or writes a buffer."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.ownership.allocation cimport DEBUGGED, HOST_READ, HOST_WRITE
from allocdom._core.ownership.holds cimport debug_hooks, drop_hold
from allocdom._core.ownership.leases cimport end_lease, map_for_host
from allocdom._core.ownership.view cimport array_over, layout_of

cnp.import_array()

cdef str GUARD = "a guard"


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Guard:
    """A `with` block that yields an ndarray. It is also that array's lease."""

    def __dealloc__(self):
        cdef PyObject* view = <PyObject*>self.view
        if self.leasing:
            end_lease(<View>view, &self.hold)

    def __enter__(self):
        cdef PyObject* borrowed = <PyObject*>self.view
        return enter_view(self, <View>borrowed)

    def __exit__(self, error_type, error, traceback, /):
        leave(self)


cdef Guard new_guard(View view, bint writing, object wait):
    cdef Guard guard = Guard.__new__(Guard)
    guard.view = view
    guard.writing = writing
    guard.wait = wait
    return guard


cdef inline object enter_view(Guard guard, View view):
    if view is None or guard.hold.allocation:
        raise RuntimeError("this guard is already open: call read() or write() for each block")
    cdef Layout layout = layout_of(view)
    array = array_over(&layout, view.dtype_id, guard.writing, guard)
    with cython.critical_section(bookkeeping_lock):
        map_for_host(view, &guard.hold, guard.writing, HOST_WRITE if guard.writing else HOST_READ, GUARD, guard.wait)
        view.allocation.leases += not guard.leasing
        guard.leasing = True
    if view.allocation.flags & DEBUGGED:
        try:
            debug_hooks.note_array(view, array)
        except BaseException:
            leave(guard)
            raise
    if guard.writing:
        # Ctrl-C can land between `__enter__` and the block, so the guard must be able to die with its array.
        guard.writable_array = PyWeakref_NewRef(array, None)
    return array


cdef inline int leave(Guard guard) except -1:
    if guard.writable_array is not None:
        array = guard.writable_array()
        if array is not None:
            cnp.PyArray_CLEARFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_WRITEABLE)
        guard.writable_array = None
    with cython.critical_section(bookkeeping_lock):
        error = debug_hooks.verify(&guard.hold) if guard.hold.summed else None
        drop_hold(&guard.hold)
    if error is not None:
        raise error
    return 0

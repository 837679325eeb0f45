"""Guards: the `with` blocks in which the host reads or writes a buffer."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject, destructor
from cpython.ref cimport Py_DECREF, Py_INCREF

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock, precise_seconds
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.ownership.access cimport check_mappable, queue_task, refuse_other_process, use_turn
from allocdom._core.ownership.allocation cimport DEBUGGED, HOST_READ, HOST_WRITE
from allocdom._core.ownership.holds cimport debug_hooks, drop_hold
from allocdom._core.ownership.leases cimport end_lease, map_for_host
from allocdom._core.ownership.turns cimport Turn
from allocdom._core.ownership.view cimport array_over, layout_of, steal

from allocdom._core.base.loading import load

cnp.import_array()


cdef extern from "Python.h":
    PyObject* PyObject_Init(PyObject* memory, PyTypeObject* cls)

cdef enum:
    SPARES = 8

# The memory of guards that have died. They hold nothing, have no view and do not wait.
cdef PyObject* spares[SPARES]
cdef int spare_count = 0

cdef str GUARD = "a guard"
cdef double FIRST_PAUSE = 0.0005, LONGEST_PAUSE = 0.01


@cython.final
@cython.no_gc
cdef class Guard:
    """A `with` or `async with` block that yields an ndarray. A read guard is also that array's lease."""

    def __dealloc__(self):
        cdef PyObject* view = <PyObject*>self.view
        if self.leasing:
            end_lease(<View>view, &self.hold)
        elif self.hold.allocation:  # Ctrl-C can land between `__enter__` and the block.
            with cython.critical_section(bookkeeping_lock):
                end_writing(self)
                drop_hold(&self.hold)

    @cython.always_allow_keywords(False)
    def __enter__(self):
        cdef PyObject* borrowed = <PyObject*>self.view
        array = enter_view(self, <View>borrowed, deadline_of(self.wait))
        if array is None:
            refuse_other_process(self.view, None, None)
        return array

    async def __aenter__(self):
        cdef double deadline = deadline_of(self.wait), pause = FIRST_PAUSE
        turn = None
        while True:
            turn, array = enter_in_task(self, turn, deadline)
            if array is not None:
                return array
            if turn is not None:
                await load("allocdom._core.base.doorbell").wait_in_task(turn)
            elif precise_seconds() < deadline:  # Another process cannot wake us.
                await load("asyncio").sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
            else:
                refuse_other_process(self.view, None, None)

    async def __aexit__(self, error_type, error, traceback, /):
        leave(self)

    def __exit__(self, error_type, error, traceback, /):
        leave(self)


cdef destructor destroy_fully = (<PyTypeObject*>Guard).tp_dealloc


cdef void destroy(PyObject* memory) noexcept:
    """Cython's destructor and constructor cost more than all of a guard's checks, so the usual case skips them."""
    global spare_count
    cdef PyObject* view = <PyObject*>(<Guard>memory).view
    with cython.critical_section(bookkeeping_lock):
        if (
            spare_count < SPARES and (<Guard>memory).hold.allocation == NULL and (<Guard>memory).wait is False
            and (<View>view).allocation.buffers
        ):
            (<View>view).allocation.leases -= (<Guard>memory).leasing
            (<Guard>memory).leasing = False
            Py_INCREF(<object>view)  # Dropping it may run other code, which must find `spares` in order.
            (<Guard>memory).view = None
            spares[spare_count] = memory
            spare_count += 1
            Py_DECREF(<object>view)
            return
    destroy_fully(memory)


(<PyTypeObject*>Guard).tp_dealloc = destroy


cdef inline Guard blank_guard(View view):
    global spare_count
    cdef Guard guard = None
    with cython.critical_section(bookkeeping_lock):
        if spare_count:
            spare_count -= 1
            guard = <Guard>steal(PyObject_Init(spares[spare_count], <PyTypeObject*>Guard))
    if guard is None:
        guard = Guard.__new__(Guard)
        guard.wait = False
    guard.view = view
    return guard


cdef Guard new_guard(View view, bint writing, object wait):
    cdef Guard guard = blank_guard(view)
    guard.writing = writing
    if wait is not False:
        guard.wait = wait
    return guard


cdef inline int check_closed(Guard guard, View view) except -1:
    if view is None or guard.hold.allocation:
        raise RuntimeError("this guard is already open: call read() or write() for each block")
    return 0


cdef tuple enter_in_task(Guard guard, Turn served, double deadline):
    """Never blocks. Gives a turn to wait for, or the array, or neither if another process is in the way."""
    with cython.critical_section(bookkeeping_lock):
        if served is not None:
            use_turn(served)
        check_closed(guard, guard.view)
        check_mappable(guard.view, guard.writing, None, None)
        turn = queue_task(guard.view, HOST_WRITE if guard.writing else HOST_READ, deadline)
        return turn, enter_view(guard, guard.view, 0) if turn is None else None


cdef inline object enter_view(Guard guard, View view, double deadline):
    """The array, or None if another process is in the way."""
    check_closed(guard, view)
    cdef Layout layout = layout_of(view)
    # A write guard keeps its array, to make it read-only at the end. So the array gets another for its lease.
    cdef Guard lease = blank_guard(view) if guard.writing else guard
    array = array_over(&layout, view.dtype_id, guard.writing, lease)
    with cython.critical_section(bookkeeping_lock):
        if not map_for_host(
            view, &guard.hold, guard.writing, HOST_WRITE if guard.writing else HOST_READ, GUARD, deadline
        ):
            return None
        view.allocation.leases += not lease.leasing
        lease.leasing = True
        if guard.writing:
            guard.writable_array = array
    if view.allocation.flags & DEBUGGED:
        try:
            debug_hooks.note_array(view, array)
        except BaseException:
            leave(guard)
            raise
    return array


cdef inline void end_writing(Guard guard) noexcept:
    if guard.writable_array is not None:
        cnp.PyArray_CLEARFLAGS(<cnp.ndarray>guard.writable_array, cnp.NPY_ARRAY_WRITEABLE)
        guard.writable_array = None


cdef inline int leave(Guard guard) except -1:
    end_writing(guard)
    with cython.critical_section(bookkeeping_lock):
        if guard.hold.summed:
            return leave_and_verify(guard)
        drop_hold(&guard.hold)
    return 0


cdef int leave_and_verify(Guard guard) except -1:
    error = debug_hooks.verify(&guard.hold)
    drop_hold(&guard.hold)
    if error is not None:
        raise error
    return 0

"""Guards and exports: the objects behind the arrays that users get."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.type cimport PyType_Modified
from cpython.version cimport PY_VERSION_HEX
from cpython.weakref cimport PyWeakref_NewRef

from allocdom._core.access cimport (
    check_mappable, check_undamaged, deadline_of, drop_hold, is_obstructed, is_watched, note_overwritten,
    refuse_other_process, secure, take_hold, vigil,
)
from allocdom._core.allocation cimport (
    DAMAGED, DEBUGGED, EXPORT_READ, EXPORT_WRITE, HOST_READ, HOST_WRITE, Access, ledger_of, settle,
)
from allocdom._core.budget cimport count_mapping
from allocdom._core.layout cimport Layout
from allocdom._core.system cimport books
from allocdom._core.view cimport array_over, check_not_freed, layout_of, shadow_of

cnp.import_array()

# From Python 3.14, Ctrl-C can land between `__enter__` and the block. The guard must then die with its array.
cdef bint MAY_SKIP_EXIT = PY_VERSION_HEX >= 0x030E0000


cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        void* tp_call
        unsigned long tp_flags
        PyObject* tp_dict
    enum: Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    object PyVectorcall_Call(object function, object arguments, object keywords)

cdef str GUARD = "a guard"
cdef str EXPORT = "an export"


cdef inline int map_for_host(View view, Hold* hold, bint writing, Access held_as, str holder, object wait) except -1:
    cdef Layout layout = layout_of(view)
    cdef double deadline = deadline_of(wait)
    check_mappable(view, writing, None, None)
    while is_obstructed(view, &layout, HOST_WRITE if writing else HOST_READ, None, None, deadline):
        pass
    take_hold(hold, view.allocation, &layout, held_as, holder)
    if view.allocation.flags & DAMAGED or is_watched(view.allocation):
        try:
            if secure(hold, 1, deadline) >= 0:
                refuse_other_process(view, None, None)
            note_overwritten(view, &layout) if writing else check_undamaged(view, &layout)
        except BaseException:
            drop_hold(hold)
            raise
    count_mapping(ledger_of(view.allocation), not writing, writing)
    return 0


cdef inline void end_lease(View view, Hold* hold) noexcept:
    with cython.critical_section(books):
        drop_hold(hold)
        view.allocation.leases -= 1
        if view.allocation.buffers == 0:
            settle(view.allocation)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Lease:
    """Keeps an allocation's memory valid for as long as it lives."""

    def __dealloc__(self):
        if self.view is not None:
            end_lease(self.view, &self.hold)


cdef Lease new_lease(View view):
    """The caller knows that the memory is still there."""
    cdef Lease lease = Lease.__new__(Lease)
    with cython.critical_section(books):
        view.allocation.leases += 1
    lease.view = view
    return lease


def lease_of(View buffer):
    """Keeps the buffer's memory, without keeping the buffer."""
    with cython.critical_section(books):
        check_not_freed(buffer, None)
        return new_lease(shadow_of(buffer))


cdef Lease new_export(View view, bint writing, object wait):
    cdef Lease lease = new_lease(view)
    with cython.critical_section(books):
        map_for_host(view, &lease.hold, writing, EXPORT_WRITE if writing else EXPORT_READ, EXPORT, wait)
    return lease


cdef cnp.ndarray leased_array(Lease lease, bint writable):
    cdef Layout layout = layout_of(lease.view)
    return array_over(&layout, lease.view.code, writable, lease)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Guard:
    """A `with` block that yields an ndarray. It is also that array's lease."""

    def __dealloc__(self):
        cdef PyObject* view = <PyObject*>self.view
        if self.leasing:
            end_lease(<View>view, &self.hold)


cdef Guard new_guard(View view, bint writing, object wait):
    cdef Guard guard = Guard.__new__(Guard)
    guard.view = view
    guard.writing = writing
    guard.wait = wait
    guard.vectorcall = <void*>enter_or_leave
    return guard


cdef object enter(Guard guard):
    cdef PyObject* borrowed = <PyObject*>guard.view
    return enter_view(guard, <View>borrowed)


cdef inline object enter_view(Guard guard, View view):
    if view is None or guard.hold.allocation:
        raise RuntimeError("this guard is already open: call read() or write() for each block")
    cdef Layout layout = layout_of(view)
    array = array_over(&layout, view.code, guard.writing, guard)
    with cython.critical_section(books):
        map_for_host(view, &guard.hold, guard.writing, HOST_WRITE if guard.writing else HOST_READ, GUARD, guard.wait)
        view.allocation.leases += not guard.leasing
        guard.leasing = True
    if view.allocation.flags & DEBUGGED:
        try:
            vigil.note_array(view, array)
        except BaseException:
            leave(guard)
            raise
    if guard.writing:
        guard.writable_array = PyWeakref_NewRef(array, None) if MAY_SKIP_EXIT else array
    return array


cdef int leave(Guard guard) except -1:
    if guard.writable_array is not None:
        array = guard.writable_array() if MAY_SKIP_EXIT else guard.writable_array
        if array is not None:
            cnp.PyArray_CLEARFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_WRITEABLE)
        guard.writable_array = None
    with cython.critical_section(books):
        error = vigil.verify(&guard.hold) if guard.hold.summed else None
        drop_hold(&guard.hold)
    if error is not None:
        raise error
    return 0


cdef object enter_or_leave(Guard guard, PyObject** arguments, size_t count, PyObject* keywords):
    if PyVectorcall_NARGS(count) == 0:
        return enter(guard)
    leave(guard)


def enter_guard(Guard guard not None, /):
    return enter(guard)


def leave_guard(Guard guard not None, error_type, error, traceback, /):
    leave(guard)


@cython.final
cdef class GuardMethod:
    """`__enter__` or `__exit__`. Bound to a guard it is that guard, which spares `with` two allocations."""

    cdef object unbound

    def __cinit__(self, unbound):
        self.unbound = unbound

    def __get__(self, guard, cls):
        return guard if type(guard) is Guard and (<Guard>guard).vectorcall else self.unbound


cdef int make_guards_callable() except -1:
    cdef Guard sample = Guard.__new__(Guard)
    cdef CallableType* cls = <CallableType*>Guard
    cls.tp_vectorcall_offset = <char*>&sample.vectorcall - <char*><PyObject*>sample
    cls.tp_call = <void*>PyVectorcall_Call
    cls.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL
    (<dict>cls.tp_dict).update(__enter__=GuardMethod(enter_guard), __exit__=GuardMethod(leave_guard))
    PyType_Modified(Guard)
    return 0


make_guards_callable()

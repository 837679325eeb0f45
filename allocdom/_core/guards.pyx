"""Guards: the `with` blocks in which the host reads or writes a buffer."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.type cimport PyType_Modified
from cpython.version cimport PY_VERSION_HEX
from cpython.weakref cimport PyWeakref_NewRef

from allocdom._core.allocation cimport DEBUGGED, HOST_READ, HOST_WRITE
from allocdom._core.holds cimport drop_hold, vigil
from allocdom._core.layout cimport Layout
from allocdom._core.leases cimport end_lease, map_for_host
from allocdom._core.system cimport books
from allocdom._core.view cimport array_over, layout_of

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

cimport cython
from cpython.object cimport PyObject

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, Runner, Shortcut, append, append_new, new_memory, result_place,
)
from allocdom._core.dispatch.queue cimport Queue
from allocdom._core.dispatch.queued_call cimport borrow_block
from allocdom._core.memory.places cimport DEVICE_ONLY, Place
from allocdom._core.ownership.allocation cimport HAS_FAILED_WRITES, Allocation, ledger_of
from allocdom._core.ownership.budget cimport Owner, count_mapping, descends_from
from allocdom._core.ownership.holds cimport is_watched
from allocdom._core.ownership.view cimport READONLY, View

cdef str RESULT

cdef int admit_unusual(Call* call) except -1
cdef Operand* check_out(Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim) except NULL
cdef int run_fully(Call* call, Runner runner) except -1


cdef inline bint choose_domain(Call* call) noexcept:
    """Unless one was given, the deepest operand's domain acts. Returns whether any operand is a buffer."""
    cdef PyObject* deepest = NULL
    cdef Allocation* allocation
    cdef int i
    for i in range(call.count):
        allocation = call.operands[i].allocation
        if allocation and (deepest == NULL or (<Owner>allocation.domain).depth > (<Owner>deepest).depth):
            deepest = allocation.domain
    if call.domain == NULL:
        call.domain = deepest
    return deepest != NULL


cdef inline bint is_owned(Call* call, Allocation* allocation) noexcept:
    return (
        allocation.domain == call.domain or call.any_domain
        or descends_from(&(<Owner>call.domain).ledger, ledger_of(allocation))
    )


cdef inline bint is_plainly_usable(Call* call, Operand* operand) noexcept:
    """The usual case, in which no check could fail."""
    cdef Allocation* allocation = operand.allocation
    return allocation == NULL or operand.mode & FRESH or (
        allocation.buffers and is_owned(call, allocation) and allocation.holds == NULL
        and not (allocation.flags & (DEVICE_ONLY | HAS_FAILED_WRITES) or is_watched(allocation))
        and not (operand.mode & WRITES and (<View>operand.source).flags & READONLY)
    )


cdef inline bint is_plain(Call* call) noexcept:
    cdef bint plain = True
    cdef int i
    for i in range(call.count):
        plain &= is_plainly_usable(call, &call.operands[i])
    return plain


cdef inline int admit(Call* call) except -1:
    """Checks every buffer operand, before anything is mapped or allocated."""
    if choose_domain(call):
        with cython.critical_section(bookkeeping_lock):
            if call.queue or not is_plain(call):
                admit_unusual(call)
    return 0


cdef inline Operand* add_result(
    Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place
) except NULL:
    """A fresh buffer in the acting domain, or an ndarray if there is none. `place` may be None."""
    cdef PyObject* chosen = result_place(call) if place is None and call.domain else <PyObject*>place
    cdef PyObject* role = <PyObject*>RESULT
    if call.queue and call.domain and (<Queue>call.queue).device_place is not None:
        borrowed = borrow_block(call, dtype_id, shape, ndim, fortran, <Place>chosen)
        if borrowed is not None:
            return append(call, borrowed, True, dtype_id, <str>role, WRITES | FRESH)
    return append_new(
        call, new_memory(call, dtype_id, shape, ndim, fortran, <Place>chosen), call.domain != NULL, dtype_id, <str>role,
        WRITES | FRESH
    )


cdef inline Operand* result_or_out(
    Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran
) except NULL:
    if out == NULL:
        return add_result(call, dtype_id, shape, ndim, fortran, None)
    return check_out(call, out, dtype_id, shape, ndim)


cdef inline void count_mappings(Call* call) noexcept:
    cdef Operand* operand
    cdef int i
    for i in range(call.count if call.counted else 0):
        operand = &call.operands[i]
        if operand.allocation:
            count_mapping(ledger_of(operand.allocation), operand.mode & READS, operand.mode & WRITES != 0)


cdef inline int run(Call* call, Runner runner, Shortcut shortcut) except -1:
    """Runs the admitted call now, or queues it on its stream.

    A shortcut does a tiny job in one go under `bookkeeping_lock`, which spares it the holds. It may decline, or be NULL.
    """
    cdef bint done = False
    if shortcut != NULL and call.queue == NULL and call.holds == NULL:
        with cython.critical_section(bookkeeping_lock):
            done = (call.domain == NULL or is_plain(call)) and shortcut(call)
            if done and call.domain:
                count_mappings(call)
    return 0 if done else run_fully(call, runner)

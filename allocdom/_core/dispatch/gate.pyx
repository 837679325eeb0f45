"""The gate that every operation goes through.

`perform` adds an operation's operands, checks them, allocates its results, and runs it or queues it.
"""

import numpy as np

cimport cython
from cpython.object cimport PyObject

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport as_tuple, same_shape
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.budget cimport Owner, count_mapping, descends_from
from allocdom._core.dispatch.call cimport READS, add_holds, begin, configure, end
from allocdom._core.dispatch.queue cimport Queue, check_reach
from allocdom._core.dispatch.queued_call cimport enqueue
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.ownership.access cimport (
    check_no_failed_write, is_obstructed, note_overwritten, refusal, refuse_other_process, refuse_read_only,
)
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.allocation cimport (
    HAS_FAILED_WRITES, HOST_READ, HOST_WRITE, STREAM_READ, STREAM_WRITE, Access, Allocation, ledger_of,
)
from allocdom._core.ownership.holds cimport is_watched, secure, take_hold
from allocdom._core.ownership.view cimport READONLY, View, check_not_freed, owner_of

from allocdom.errors import ForeignDomainError, NotHostAccessibleError

RESULT = "result"
cdef str ON_THE_GPU = "Use CuPy or PyTorch through DLPack, or a Kernel"


cdef inline bint choose_domain(Call* call) noexcept:
    """By default the deepest operand's domain acts, or a reservation in it. Returns whether there is any buffer."""
    cdef PyObject* deepest = NULL
    cdef Allocation* allocation
    cdef int i
    for i in range(call.count):
        allocation = call.operands[i].allocation
        if allocation and (deepest == NULL or (<Owner>allocation.domain).depth > (<Owner>deepest).depth):
            deepest = allocation.domain
    if call.domain == NULL and deepest:
        call.domain = acting_for(deepest)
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
    cdef int i
    for i in range(call.count):
        if not is_plainly_usable(call, &call.operands[i]):
            return False
    return True


cdef inline void count_mappings(Call* call) noexcept:
    cdef Operand* operand
    cdef int i
    for i in range(call.count if call.counted else 0):
        operand = &call.operands[i]
        if operand.allocation:
            count_mapping(ledger_of(operand.allocation), operand.mode & READS, operand.mode & WRITES != 0)


cdef int refuse_foreign(Call* call, Operand* operand) except -1:
    cdef View view = <View>operand.source
    acting = <Owner>call.domain
    problem = (
        f"is foreign to domain {acting.name!r}, for which {<str>call.name} acts. It can use its own buffers "
        "and its ancestors'. Copy this one over with to(domain=...)."
    )
    raise refusal(ForeignDomainError, view, <str>operand.role, acting, problem, {"owner": owner_of(view)})


cdef inline Access wanted_by(Call* call, Operand* operand) noexcept:
    if call.queue:
        return STREAM_WRITE if operand.mode & WRITES else STREAM_READ
    return HOST_WRITE if operand.mode & WRITES else HOST_READ


cdef int check_operands(Call* call) except -1:
    """The checks, in their fixed order: not freed, owned, reachable, free to use."""
    cdef Owner acting = <Owner>call.domain
    cdef Operand* operand
    cdef int i
    for i in range(call.count):
        operand = &call.operands[i]
        if operand.allocation:
            check_not_freed(<View>operand.source, <str>operand.role)
    for i in range(call.count):
        operand = &call.operands[i]
        if operand.allocation and not is_owned(call, operand.allocation):
            refuse_foreign(call, operand)
    for i in range(call.count):
        operand = &call.operands[i]
        if operand.allocation != NULL and call.host_only and operand.allocation.flags & DEVICE_ONLY:
            problem = f"is device memory, and {<str>call.name} runs only on the host. {ON_THE_GPU}, or to('host')."
            raise refusal(NotHostAccessibleError, <View>operand.source, <str>operand.role, acting, problem, {})
        if operand.allocation and not call.any_kind:
            check_reach(<Queue>call.queue if call.queue else None, <View>operand.source, <str>operand.role, acting)
        if operand.allocation and operand.mode & WRITES and (<View>operand.source).flags & READONLY:
            refuse_read_only(<View>operand.source, <str>operand.role)
    i = 0
    while i < call.count:
        operand = &call.operands[i]
        i += 1
        if operand.allocation and is_obstructed(
            <View>operand.source, &operand.layout, wanted_by(call, operand), <str>operand.role, acting, call.deadline
        ):
            i = 0
    return 0


cdef int hold_operands(Call* call) except -1:
    """Until `end`. Follows the checks at once, under `bookkeeping_lock`."""
    cdef PyObject* name = call.name
    cdef Operand* operand
    cdef bint special = False
    cdef int i
    add_holds(call)
    for i in range(call.count):
        operand = &call.operands[i]
        call.holds[i].allocation = NULL
        if operand.allocation != NULL and not operand.mode & FRESH:
            take_hold(&call.holds[i], operand.allocation, &operand.layout, wanted_by(call, operand), <object>name)
            special |= operand.allocation.flags & HAS_FAILED_WRITES or is_watched(operand.allocation)
    if special:
        i = secure(call.holds, call.count, call.deadline)
        if i >= 0:
            refuse_other_process(<View>call.operands[i].source, <str>call.operands[i].role, <Owner>call.domain)
        for i in range(call.count):
            operand = &call.operands[i]
            if operand.allocation != NULL and operand.mode & READS:
                check_no_failed_write(<View>operand.source, &operand.layout)
    return 0


cdef inline int admit_operands(Call* call) except -1:
    """Checks every buffer operand, before anything is mapped or allocated."""
    if choose_domain(call):
        with cython.critical_section(bookkeeping_lock):
            if call.queue or not is_plain(call):
                check_operands(call)
                if call.queue == NULL:
                    hold_operands(call)
    return 0


cdef Operand* check_out(Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim) except NULL:
    if not same_shape(&out.layout, shape, ndim):
        given = as_tuple(out.layout.shape, out.layout.ndim)
        raise ValueError(f"{<str>call.name} gives shape {as_tuple(shape, ndim)}, but {<str>out.role} has shape {given}")
    if out.dtype_id != dtype_id and not np.can_cast(descr_of(dtype_id), descr_of(out.dtype_id), "same_kind"):
        given = descr_of(out.dtype_id)
        raise TypeError(f"{<str>call.name} gives {descr_of(dtype_id)}, which {<str>out.role} of {given} cannot hold")
    return out


cdef int run_with_holds(Call* call) except -1:
    cdef Operand* operand
    cdef int i
    if call.queue:
        if call.host_only and (<Queue>call.queue).device_place is not None:
            title = (<Queue>call.queue).device_place.backend.title
            raise NotImplementedError(f"{title} has no {<str>call.name}. {ON_THE_GPU}.")
        return enqueue(call)
    if call.domain == NULL:
        return (<Operation>call.operation).run(call)
    with cython.critical_section(bookkeeping_lock):
        if call.holds == NULL:
            if not is_plain(call):  # Allocating the result may have let other code run.
                check_operands(call)
            hold_operands(call)
    (<Operation>call.operation).run(call)
    with cython.critical_section(bookkeeping_lock):
        count_mappings(call)
        for i in range(call.hold_count):
            operand, is_held = &call.operands[i], call.holds[i].allocation != NULL
            if is_held and operand.mode & WRITES and operand.allocation.flags & HAS_FAILED_WRITES:
                note_overwritten(<View>operand.source, &call.holds[i].layout)
    return 0


cdef inline bint run_without_holds(Operation operation, Call* call) noexcept:
    cdef bint done = False
    if call.queue == NULL and call.holds == NULL:
        with cython.critical_section(bookkeeping_lock):
            done = (call.domain == NULL or is_plain(call)) and operation.run_small(call)
            if done and call.domain:
                count_mappings(call)
    return done


cdef object perform(Operation operation, a, b, c, void* options, out, domain, stream, wait):
    """Calls an operation on up to three arguments, with None for those that it does not take."""
    cdef PyObject* name = <PyObject*>operation.name
    cdef Call call
    begin(&call, <str>name)
    call.operation, call.options = <PyObject*>operation, options
    call.host_only, call.any_domain, call.any_kind = operation.host_only, operation.any_domain, operation.any_kind
    try:
        configure(&call, domain, stream, wait)
        if not operation.add_operands(&call, a, b, c, out):
            return NotImplemented
        admit_operands(&call)
        operation.add_results(&call)
        if not run_without_holds(operation, &call):
            run_with_holds(&call)
        return operation.results(&call)
    finally:
        end(&call)

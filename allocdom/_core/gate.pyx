"""The gate that every operation goes through.

An operation begins a call, adds its operands, has them admitted, checks shapes, adds its result, and runs.
"""

import sys

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, Py_XDECREF

from allocdom._core.access cimport (
    Hold, check_undamaged, drop_hold, is_obstructed, is_watched, note_overwritten, refusal, refuse_other_process,
    refuse_read_only, secure, take_hold,
)
from allocdom._core.allocation cimport (
    DAMAGED, HOST_READ, HOST_WRITE, STREAM_READ, STREAM_WRITE, Access, Allocation, ledger_of, place_of,
    take_over,
)
from allocdom._core.budget cimport Owner, count_mapping, descends_from
from allocdom._core.copying cimport copy_elements
from allocdom._core.dtypes cimport UNSTORABLE, array_code, descr_of, dtype_code
from allocdom._core.layout cimport Dims, as_tuple, checked_nbytes, element_count, pack_strides, same_shape
from allocdom._core.places cimport DEVICE_ONLY, host_place, places
from allocdom._core.system cimport books
from allocdom._core.view cimport (
    COUNTED, READONLY, View, check_not_freed, is_buffer, layout_of, layout_of_array, new_array, new_buffer, owner_of,
    shadow_of, view_of,
)
from allocdom._core.work cimport Queue, as_queue, check_reach, claim, find_lendable, start

from allocdom.errors import ForeignDomainError, NotHostAccessibleError

cnp.import_array()

cdef str RESULT = "result"
cdef str ON_THE_GPU = "Use CuPy or PyTorch through DLPack, or a cuda.Kernel"


cdef int set_context(Call* call, object domain, object stream) except -1:
    if domain is not None:
        if not isinstance(domain, Owner):
            raise TypeError(f"domain must be a Domain, not {type(domain).__name__}")
        call.domain = <PyObject*>domain
    if stream is not None:
        queue = as_queue(stream)
        Py_INCREF(queue)
        call.queue = <PyObject*>queue
    return 0


cdef int make_room(Call* call, Py_ssize_t operands) except -1:
    """For calls that may have more than INLINE_OPERANDS. Comes before the first is added."""
    if operands > INLINE_OPERANDS:
        call.operands = <Operand*>PyMem_Malloc(operands * sizeof(Operand))
        if call.operands == NULL:
            raise MemoryError
    return 0


cdef inline Operand* append(Call* call, object source, bint is_view, int code, str role, int mode) noexcept:
    cdef Operand* operand = &call.operands[call.count]
    call.count += 1
    Py_INCREF(source)
    operand.source = <PyObject*>source
    operand.role = <PyObject*>role
    operand.code = code
    operand.mode = mode
    if is_view:
        operand.allocation = (<View>source).allocation
        operand.layout = layout_of(<View>source)
    else:
        operand.allocation = NULL
        operand.layout = layout_of_array(<cnp.ndarray>source)
    return operand


cdef cnp.ndarray plain_array(object value, str role, int mode):
    if mode & WRITES and not isinstance(value, cnp.ndarray):
        raise TypeError(f"{role} must be a buffer or an ndarray, not {type(value).__name__}")
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise ValueError(f"{role} has masked values, which would be used as if they were data: fill them first")
    array = np.asarray(value)
    if array.dtype.kind not in "biufcV":
        raise TypeError(f"{role} must hold numbers, but this {type(value).__name__} gives dtype {array.dtype}")
    return array if array.dtype.isnative or mode & WRITES else array.astype(array.dtype.newbyteorder())


cdef Operand* add_operand(Call* call, object value, str role, int mode) except NULL:
    if is_buffer(value):
        return append(call, value, True, (<View>value).code, role, mode)
    cdef int code = array_code(<cnp.ndarray>value) if cnp.PyArray_CheckExact(value) else <int>UNSTORABLE
    if code == UNSTORABLE:
        array = plain_array(value, role, mode)
        dtype_code(array.dtype)
        return add_operand(call, array, role, mode)
    if mode & WRITES and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value):
        raise ValueError(f"{role} is read-only")
    return append(call, value, False, code, role, mode)


cdef bint can_overwrite(Call* call, object value) noexcept:
    if isinstance(value, View):
        return not (<View>value).flags & READONLY
    return (
        not (call.queue or call.domain) and cnp.PyArray_CheckExact(value)
        and cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)
    )


cdef Place place_of_operand(Operand* operand):
    return place_of(operand.allocation) if operand.allocation else host_place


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


cdef inline bint is_plainly_usable(Call* call, Operand* operand) noexcept:
    """The usual case, in which no check could fail."""
    cdef Allocation* allocation = operand.allocation
    return allocation == NULL or operand.mode & FRESH or (
        allocation.buffers and allocation.domain == call.domain and allocation.holds == NULL
        and not (allocation.flags & (DEVICE_ONLY | DAMAGED) or is_watched(allocation))
        and not (operand.mode & WRITES and (<View>operand.source).flags & READONLY)
    )


cdef int check_operands(Call* call) except -1:
    """The checks, in their fixed order: not freed, owned, reachable, free to use."""
    cdef Owner acting = <Owner>call.domain
    cdef Operand* operand
    cdef int i
    for i in range(call.count):
        operand = &call.operands[i]
        if operand.allocation:
            check_not_freed(<View>operand.source, <str>operand.role)
    for i in range(0 if call.any_domain else call.count):
        operand = &call.operands[i]
        if operand.allocation and not descends_from(&acting.ledger, ledger_of(operand.allocation)):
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


cdef inline bint is_plain(Call* call) noexcept:
    cdef bint plain = True
    cdef int i
    for i in range(call.count):
        plain &= is_plainly_usable(call, &call.operands[i])
    return plain


cdef int admit(Call* call) except -1:
    """Checks every buffer operand, before anything is mapped or allocated."""
    if choose_domain(call):
        with cython.critical_section(books):
            if call.queue or not is_plain(call):
                check_operands(call)
                return 0 if call.queue else hold_operands(call)
    return 0


cdef Hold* spare_holds = NULL


cdef inline Hold* new_holds(int count) except NULL:
    """Not on the stack: a forked child keeps other threads' holds, and gives their stacks to its new threads."""
    global spare_holds
    cdef Hold* holds = spare_holds
    if holds != NULL and count <= INLINE_OPERANDS:
        spare_holds = NULL
        return holds
    holds = <Hold*>PyMem_Malloc(max(count, INLINE_OPERANDS) * sizeof(Hold))
    if holds == NULL:
        raise MemoryError
    return holds


cdef inline void drop_holds(Call* call) noexcept:
    global spare_holds
    cdef int i
    for i in range(call.hold_count):
        drop_hold(&call.holds[i])
    if spare_holds == NULL and call.hold_count <= INLINE_OPERANDS:
        spare_holds = call.holds
    else:
        PyMem_Free(call.holds)


cdef int hold_operands(Call* call) except -1:
    """Until `end`. Follows the checks at once, under `books`."""
    cdef PyObject* name = call.name
    cdef Operand* operand
    cdef bint special = False
    cdef int i
    call.holds, call.hold_count = new_holds(call.count), call.count
    for i in range(call.count):
        operand = &call.operands[i]
        call.holds[i].allocation = NULL
        if operand.allocation != NULL and not operand.mode & FRESH:
            take_hold(&call.holds[i], operand.allocation, &operand.layout, wanted_by(call, operand), <object>name)
            special |= operand.allocation.flags & DAMAGED or is_watched(operand.allocation)
    if special:
        i = secure(call.holds, call.count, call.deadline)
        if i >= 0:
            refuse_other_process(<View>call.operands[i].source, <str>call.operands[i].role, <Owner>call.domain)
        for i in range(call.count):
            operand = &call.operands[i]
            if operand.allocation != NULL and operand.mode & READS:
                check_undamaged(<View>operand.source, &operand.layout)
    return 0


cdef PyObject* result_place(Call* call) noexcept:
    """Borrowed: places are never dropped."""
    cdef PyObject* first = NULL
    cdef Allocation* allocation
    cdef int i
    for i in range(call.count):
        allocation = call.operands[i].allocation
        if allocation:
            if allocation.flags & DEVICE_ONLY:
                return PyList_GET_ITEM(places, allocation.place)
            if first == NULL:
                first = PyList_GET_ITEM(places, allocation.place)
    if first:
        return first
    if call.queue and (<Queue>call.queue).device_place is not None:
        return <PyObject*>(<Queue>call.queue).device_place
    first = <PyObject*>(<Owner>call.domain).default_place
    return first if (<Place>first).host_maps else <PyObject*>host_place


cdef inline object new_memory(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Place place):
    cdef PyObject* domain = call.domain
    if domain == NULL:
        return new_array(code, shape, ndim, fortran)
    return new_buffer(<Owner>domain, place, code, shape, ndim, fortran, (<Owner>domain).default_alignment, False)


cdef View borrow_block(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Place place):
    """Without this, a loop that drops its results would need memory for the whole depth of the queue."""
    cdef Dims dims
    cdef Layout layout = Layout(NULL, shape, &dims.strides[0], ndim, descr_of(code).itemsize)
    cdef Py_ssize_t nbytes = checked_nbytes(shape, ndim, layout.itemsize)
    cdef Allocation* allocation
    if (<Owner>call.domain).debugging:
        return None
    (<Queue>call.queue).advance()
    pack_strides(&layout, fortran)
    with cython.critical_section(books):
        allocation = find_lendable(<Queue>call.queue, place, <Owner>call.domain, nbytes)
        allocation = take_over(allocation, <Owner>call.domain) if allocation else NULL
        if allocation == NULL:
            return None
        call.borrows = True
        layout.data = allocation.address
        return view_of(allocation, &layout, code, COUNTED)


cdef Operand* add_result(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Place place) except NULL:
    """A fresh buffer in the acting domain, or an ndarray if there is none. `place` may be None."""
    cdef PyObject* chosen = result_place(call) if place is None and call.domain else <PyObject*>place
    if call.queue and call.domain and (<Queue>call.queue).device_place is not None:
        borrowed = borrow_block(call, code, shape, ndim, fortran, <Place>chosen)
        if borrowed is not None:
            return append(call, borrowed, True, code, RESULT, WRITES | FRESH)
    return append(
        call, new_memory(call, code, shape, ndim, fortran, <Place>chosen), call.domain != NULL, code, RESULT,
        WRITES | FRESH
    )


cdef Operand* result_or_out(Call* call, Operand* out, int code, Py_ssize_t* shape, int ndim, bint fortran) except NULL:
    if out == NULL:
        return add_result(call, code, shape, ndim, fortran, None)
    if not same_shape(&out.layout, shape, ndim):
        given = as_tuple(out.layout.shape, out.layout.ndim)
        raise ValueError(f"{<str>call.name} gives shape {as_tuple(shape, ndim)}, but {<str>out.role} has shape {given}")
    if out.code != code and not np.can_cast(descr_of(code), descr_of(out.code), "same_kind"):
        raise TypeError(
            f"{<str>call.name} gives {descr_of(code)}, which {<str>out.role} of {descr_of(out.code)} cannot hold"
        )
    return out


cdef object new_scratch(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Layout* layout):
    """Host memory, charged to the acting domain, that lasts until the call ends."""
    scratch = new_memory(call, code, shape, ndim, fortran, host_place)
    if call.scratch == NULL:
        kept = []
        Py_INCREF(kept)
        call.scratch = <PyObject*>kept
    (<list>call.scratch).append(scratch)
    layout[0] = layout_of(<View>scratch) if call.domain else layout_of_array(<cnp.ndarray>scratch)
    return scratch


cdef inline void count_mappings(Call* call) noexcept:
    cdef Operand* operand
    cdef int i
    for i in range(call.count if call.counted else 0):
        operand = &call.operands[i]
        if operand.allocation:
            count_mapping(ledger_of(operand.allocation), operand.mode & READS, operand.mode & WRITES != 0)


cdef int run(Call* call, Runner runner, Shortcut shortcut=NULL) except -1:
    """Runs the admitted call now, or queues it on its stream.

    A shortcut does a tiny job in one go under `books`, which spares it the holds. It may decline.
    """
    cdef Operand* operand
    cdef int i
    if call.queue:
        return enqueue(call, runner)
    if call.domain == NULL:
        return 0 if shortcut and shortcut(call) else runner(call)
    with cython.critical_section(books):
        if call.holds == NULL:
            # Allocating the result may have let other code run.
            if not is_plain(call):
                check_operands(call)
            elif shortcut and shortcut(call):
                count_mappings(call)
                return 0
            hold_operands(call)
    runner(call)
    with cython.critical_section(books):
        count_mappings(call)
        for i in range(call.hold_count):
            operand = &call.operands[i]
            if call.holds[i].allocation != NULL and operand.mode & WRITES and operand.allocation.flags & DAMAGED:
                note_overwritten(<View>operand.source, &call.holds[i].layout)
    return 0


cdef void end(Call* call) noexcept:
    cdef int i
    if call.borrows:  # It was never queued, so nothing holds the block for the earlier work.
        (<Queue>call.queue).keep_until_idle([<object>call.operands[i].source for i in range(call.count)])
    if call.holds:
        with cython.critical_section(books):
            drop_holds(call)
    for i in range(call.count):
        Py_XDECREF(call.operands[i].source)
    Py_XDECREF(call.queue)
    Py_XDECREF(call.scratch)
    if call.operands != call.storage:
        PyMem_Free(call.operands)


cdef class Task(Work):
    """A queued call. Its operands are shadow views."""

    def __cinit__(self):
        begin(&self.call, RESULT)

    def __dealloc__(self):
        end(&self.call)

    cdef int execute(self) except -1:
        return self.runner(&self.call)

    cdef int deliver(self, object error) except -1:
        end(&self.call)
        begin(&self.call, RESULT)
        self.domain = self.payload = None
        return 0


cdef View guardable_copy(Call* call, Operand* operand):
    """The caller may change a plain array as soon as the call returns, so the stream gets a copy."""
    cdef Queue queue = <Queue>call.queue
    cdef Place place = host_place if queue.device_place is None else queue.device_place.staging_place()
    cdef View copy = new_memory(call, operand.code, operand.layout.shape, operand.layout.ndim, False, place)
    cdef Layout layout = layout_of(copy)
    copy_elements(&layout, operand.code, &operand.layout, operand.code)
    return copy


cdef int enqueue(Call* call, Runner runner) except -1:
    cdef Task task = Task()
    cdef Operand* operand
    cdef list reads = [], writes = []
    cdef int i
    if call.host_only and (<Queue>call.queue).device_place is not None:
        raise TypeError(f"{<str>call.name} does not run on a CUDA stream. {ON_THE_GPU}.")
    if call.domain == NULL:
        raise TypeError(f"{<str>call.name} with stream= needs a buffer or domain= to hold its result")
    for i in range(call.count):
        if call.operands[i].mode & WRITES and not call.operands[i].allocation:
            raise TypeError(
                f"with stream=, {<str>call.operands[i].role} must be a buffer: an ndarray cannot be guarded"
            )
    make_room(&task.call, call.count)
    task.runner, task.domain = runner, <object>call.domain
    task.name, task.payload = <object>call.name, <object>call.payload if call.payload else None
    task.call.payload = call.payload
    task.call.name, task.call.domain, task.call.options = call.name, call.domain, call.options
    for i in range(call.count):
        operand = &call.operands[i]
        if call.any_kind and not operand.allocation and element_count(&operand.layout) == 1:
            # The value of a fill, which must work in a domain that is at its limit.
            append(&task.call, (<object>operand.source).copy(), False, operand.code, <str>operand.role, READS)
            continue
        view = <View>operand.source if operand.allocation else guardable_copy(call, operand)
        append(&task.call, shadow_of(view), True, operand.code, <str>operand.role, operand.mode)
        if operand.mode & READS:
            reads.append(view)
        if operand.mode & WRITES:
            writes.append(view)
    with cython.critical_section(books):
        claim(task, <Queue>call.queue, reads, writes, call.deadline)
        start(task)
    call.borrows = False
    return 0

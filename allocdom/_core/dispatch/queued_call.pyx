"""Calls that wait on a stream."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX, uint64_t
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport dtype_table
from allocdom._core.array.layout cimport Dims, Layout, checked_nbytes, element_count, pack_strides
from allocdom._core.base.interval_tree cimport Node, find_overlap
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.budget cimport Owner, known_pool
from allocdom._core.dispatch.call cimport READS, WRITES, Operand, append, begin, end, make_room, new_memory
from allocdom._core.dispatch.queue cimport Queue, claim, start
from allocdom._core.memory.places cimport DEVICE_ONLY, host_place
from allocdom._core.memory.pool cimport Pool
from allocdom._core.ownership.allocation cimport PENDING, STREAM_READ, Allocation, take_over
from allocdom._core.ownership.holds cimport Hold, access_of
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport COUNTED, array_over, layout_of, new_buffer, steal, uncounted_view, view_of

cdef Py_ssize_t RECENT_WORK = 16, PINNED_COPY_BYTES = 256 << 10


cdef class Task(Work):
    """A queued call. Its operands are uncounted views."""

    def __cinit__(self):
        begin(&self.call, "task")

    def __dealloc__(self):
        end(&self.call)

    cdef int execute(self) except -1:
        return self.operation.run(&self.call)

    cdef int deliver(self, object error) except -1:
        end(&self.call)
        begin(&self.call, "task")
        self.domain = self.payload = None
        return 0


cdef View guardable_copy(Call* call, Operand* operand):
    """The caller may change a plain array as soon as the call returns, so the stream gets a copy."""
    cdef Queue queue = <Queue>call.queue
    cdef Place place = host_place
    # Pinned memory is scarce, and a long queue would take ever more. Large arrays pass through the stream's own.
    if queue.device_place is not None and element_count(&operand.layout) * operand.layout.itemsize <= PINNED_COPY_BYTES:
        place = queue.device_place.staging_place()
    cdef View copy = steal(new_memory(call, operand.dtype_id, operand.layout.shape, operand.layout.ndim, False, place))
    cdef Layout layout = layout_of(copy)
    copy_elements(&layout, operand.dtype_id, &operand.layout, operand.dtype_id)
    return copy


cdef int enqueue(Call* call) except -1:
    cdef Task task = Task.__new__(Task)
    cdef Operand* operand
    cdef list reads = [], writes = [], copies = []
    # A fill must work in a domain that is at its limit, and a kernel takes a number as an argument.
    cdef bint takes_values = call.any_kind or (<Queue>call.queue).device_place is not None
    cdef int i
    if call.domain == NULL:
        raise TypeError(f"{<str>call.name} with stream= needs a buffer or domain= to hold its result")
    for i in range(call.count):
        if call.operands[i].mode & WRITES and not call.operands[i].allocation:
            raise TypeError(
                f"with stream=, {<str>call.operands[i].role} must be a buffer: an ndarray cannot be guarded"
            )
    make_room(&task.call, call.count)
    task.operation, task.domain = <Operation>call.operation, <object>call.domain
    task.name, task.payload = <object>call.name, <object>call.payload if call.payload else None
    task.call.payload = call.payload
    task.call.operation, task.call.name, task.call.domain = call.operation, call.name, call.domain
    task.call.dtype_id, task.call.options = call.dtype_id, task.options
    if task.operation.options_size:
        memcpy(task.options, call.options, task.operation.options_size)
    for i in range(call.count):
        operand = &call.operands[i]
        if takes_values and not operand.allocation and element_count(&operand.layout) == 1:
            value = array_over(&operand.layout, operand.dtype_id, False, None).copy()
            append(&task.call, value, False, operand.dtype_id, <str>operand.role, READS)
            continue
        given = <View>operand.source if operand.allocation else guardable_copy(call, operand)
        if not operand.allocation:
            copies.append(given)  # It would count as freed before it is claimed.
        view = uncounted_view(given)
        append(&task.call, view, True, operand.dtype_id, <str>operand.role, operand.mode)
        if operand.mode & READS:
            reads.append(view)
        if operand.mode & WRITES:
            writes.append(view)
    with cython.critical_section(bookkeeping_lock):
        claim(task, <Queue>call.queue, reads, writes, call.deadline)
        start(task)
    call.borrows = False
    return 0


cdef bint is_on_other_queue(Node* node, void* queue) noexcept:
    return access_of(<Hold*>node) < STREAM_READ or <void*>(<Work>(<Hold*>node).holder).queue != queue


cdef Allocation* find_lendable(Queue queue, PyObject* pool, uint64_t nbytes, uint64_t alignment) except? NULL:
    """The best fit among dropped allocations that only this queue's recent work still uses."""
    cdef Py_ssize_t i, count = len(queue.unfinished)
    cdef Allocation* allocation
    cdef Allocation* best = NULL
    cdef View view
    for i in range(count - 1, max(count - RECENT_WORK, 0) - 1, -1):
        for view in (<Work>queue.unfinished[i]).held or ():
            allocation = view.allocation
            if (
                allocation.flags == PENDING | allocation.flags & DEVICE_ONLY and allocation.keeper == pool
                and allocation.nbytes >= nbytes and (best == NULL or allocation.nbytes < best.nbytes)
                and not (allocation.leases or <size_t>allocation.address % alignment)
                and not find_overlap(allocation.holds, 0, UINT64_MAX, is_on_other_queue, <void*>queue)
            ):
                best = allocation
        if best and best.nbytes == nbytes:
            break
    return best


cdef View take_pending_block(
    Queue queue, Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment
):
    """A buffer that only later work on the queue may use, or None. The caller must queue a write of it."""
    cdef PyObject* pool = known_pool(owner, place)
    if pool == NULL or not (<Pool>pool).pending or owner.debugging or place.backend is None:
        return None
    cdef Dims dims
    cdef Layout layout = Layout(NULL, shape, &dims.strides[0], ndim, dtype_table[dtype_id].itemsize)
    cdef Py_ssize_t nbytes = checked_nbytes(shape, ndim, layout.itemsize)
    pack_strides(&layout, fortran)
    with cython.critical_section(bookkeeping_lock):
        allocation = find_lendable(queue, pool, nbytes, alignment) if nbytes else NULL
        allocation = take_over(allocation, owner, nbytes) if allocation else NULL
        if allocation == NULL:
            return None
        layout.data = allocation.address
        return view_of(allocation, &layout, dtype_id, COUNTED)


cdef View borrow_block(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place):
    """Without this, a loop that drops its results would need memory for the whole depth of the queue."""
    cdef Owner owner = <Owner>call.domain
    cdef uint64_t alignment = owner.default_alignment
    result = take_pending_block(<Queue>call.queue, owner, place, dtype_id, shape, ndim, fortran, alignment)
    call.borrows |= result is not None
    return result


cdef View allocate_on(
    Queue queue, Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment
):
    """A new buffer, which may be busy on the queue because it has a block that earlier work there still uses."""
    cdef View buffer = None
    cdef Work work
    if queue.device_place is not None:
        buffer = take_pending_block(queue, owner, place, dtype_id, shape, ndim, fortran, alignment)
    if buffer is None:
        return steal(new_buffer(owner, place, dtype_id, shape, ndim, fortran, alignment, False))
    work = Work.__new__(Work)
    try:
        with cython.critical_section(bookkeeping_lock):
            claim(work, queue, [], [buffer], 0)
            start(work)
    except BaseException:
        queue.keep_until_idle([buffer])
        raise
    return buffer

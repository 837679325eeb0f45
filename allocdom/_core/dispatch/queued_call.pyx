"""Calls that wait on a stream."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX, uint64_t
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Dims, Layout, checked_nbytes, element_count, pack_strides
from allocdom._core.base.interval_tree cimport Node, find_overlap
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.call cimport READS, WRITES, Operand, append, begin, end, make_room, new_memory
from allocdom._core.dispatch.queue cimport Queue, claim, start
from allocdom._core.memory.places cimport DEVICE_ONLY, host_place
from allocdom._core.ownership.allocation cimport PENDING, STREAM_READ, Allocation, take_over
from allocdom._core.ownership.budget cimport Owner, pool_for
from allocdom._core.ownership.holds cimport Hold, access_of
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport COUNTED, array_over, layout_of, steal, uncounted_view, view_of

cdef Py_ssize_t RECENT_WORK = 16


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
    cdef Place place = host_place if queue.device_place is None else queue.device_place.staging_place()
    cdef View copy = steal(new_memory(call, operand.dtype_id, operand.layout.shape, operand.layout.ndim, False, place))
    cdef Layout layout = layout_of(copy)
    copy_elements(&layout, operand.dtype_id, &operand.layout, operand.dtype_id)
    return copy


cdef int enqueue(Call* call) except -1:
    cdef Task task = Task()
    cdef Operand* operand
    cdef list reads = [], writes = []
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
        if call.any_kind and not operand.allocation and element_count(&operand.layout) == 1:
            # The value of a fill, which must work in a domain that is at its limit.
            value = array_over(&operand.layout, operand.dtype_id, False, None).copy()
            append(&task.call, value, False, operand.dtype_id, <str>operand.role, READS)
            continue
        view = <View>operand.source if operand.allocation else guardable_copy(call, operand)
        append(&task.call, uncounted_view(view), True, operand.dtype_id, <str>operand.role, operand.mode)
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


cdef Allocation* find_lendable(Queue queue, Place place, Owner owner, uint64_t nbytes) except? NULL:
    """A dropped allocation that only this queue's recent work still uses. Its block may serve later work there."""
    cdef Py_ssize_t i, count = len(queue.unfinished)
    cdef Allocation* allocation
    cdef View view
    pool = pool_for(owner, place)
    for i in range(count - 1, max(count - RECENT_WORK, 0) - 1, -1):
        for view in (<Work>queue.unfinished[i]).held or ():
            allocation = view.allocation
            if (
                allocation.flags == PENDING | allocation.flags & DEVICE_ONLY and allocation.keeper == <PyObject*>pool
                and allocation.nbytes == nbytes and not allocation.leases
                and not <size_t>allocation.address % owner.default_alignment
                and not find_overlap(allocation.holds, 0, UINT64_MAX, is_on_other_queue, <void*>queue)
            ):
                return allocation
    return NULL


cdef View borrow_block(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place):
    """Without this, a loop that drops its results would need memory for the whole depth of the queue."""
    cdef Dims dims
    cdef Layout layout = Layout(NULL, shape, &dims.strides[0], ndim, descr_of(dtype_id).itemsize)
    cdef Py_ssize_t nbytes = checked_nbytes(shape, ndim, layout.itemsize)
    cdef Allocation* allocation
    if (<Owner>call.domain).debugging:
        return None
    (<Queue>call.queue).advance()
    pack_strides(&layout, fortran)
    with cython.critical_section(bookkeeping_lock):
        allocation = find_lendable(<Queue>call.queue, place, <Owner>call.domain, nbytes)
        allocation = take_over(allocation, <Owner>call.domain) if allocation else NULL
        if allocation == NULL:
            return None
        call.borrows = True
        layout.data = allocation.address
        return view_of(allocation, &layout, dtype_id, COUNTED)

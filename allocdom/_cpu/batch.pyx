"""Brings operands into the form that a kernel needs, and walks it over the batch."""

from libc.limits cimport INT_MAX

from allocdom._core.array.layout cimport element_count, may_share, same_elements
from allocdom._core.array.strided_loop cimport merge_axes
from allocdom._core.base.threads cimport WORKSPACE_BYTES, run_items
from allocdom._core.dispatch.call cimport FRESH, READS, Operand, new_memory
from allocdom._core.dispatch.routine cimport dtype_for
from allocdom._core.dispatch.signature cimport Core, Signature, reals_in
from allocdom._core.memory.places cimport host_place
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport layout_of, layout_of_array, steal
from allocdom._cpu.kernels cimport KERNEL_BYTES, flip, is_interleaved


cdef enum:
    REPACK_BYTES = WORKSPACE_BYTES - KERNEL_BYTES  # which the inputs share evenly
    REPACK_GROUP_BYTES = 128 << 10
    SLICE_BYTES = 1 << 20  # of staged operands, unless SMALLEST_SLICE matrices take more
    SMALLEST_SLICE = 2
    LONG_RUN = 64  # matrices; a kernel gains little from a longer one


cdef void align_axes(Batch* batch, BatchOperand* operand, Layout* given, Core* core) noexcept:
    """Gives the operand every axis of the batch, and both rows and columns."""
    cdef int ndim = batch.shapes.ndim, own = given.ndim, axis, number
    cdef Dims* dims = &operand.dims
    cdef bint present
    for axis in range(ndim + 1, -1, -1):
        number = core.rows if axis == ndim else core.columns
        present = own > 0 if axis < ndim else not batch.shapes.absent >> number & 1
        own -= present
        dims.shape[axis], dims.strides[axis] = given.shape[own] if present else 1, given.strides[own] if present else 0
        if axis < ndim and (dims.shape[axis] == 1 or dims.strides[axis] == 0):
            dims.shape[axis], dims.strides[axis] = 1, 0
    operand.layout = Layout(given.data, &dims.shape[0], &dims.strides[0], ndim + 2, given.itemsize)


cdef void describe_batch(Batch* batch) noexcept:
    """Fills in the operands, once the job and the shapes are there."""
    cdef Job* job = &batch.job
    cdef int ndim = batch.shapes.ndim, along = ndim - 1, slot, axis
    cdef BatchOperand* operand
    for axis in range(ndim - 2, -1, -1):
        if min(batch.shapes.batch[axis], LONG_RUN) > batch.shapes.batch[along]:
            along = axis
    for slot in range(job.signature.count):
        operand, core = &batch.operands[slot], &job.signature.cores[slot]
        align_axes(batch, operand, &batch.call.operands[slot].layout, core)
        operand.dtype_id = dtype_for(core.element, batch.call.dtype_id)
        operand.reals = reals_in(core, job.reals_per_element)
        operand.shift = size_shift(core.element, job.double_precision)
        set_stack(operand, &operand.layout, EITHER)
        # For the plan, along the axis that the kernel will most likely go.
        operand.stack.step = operand.layout.strides[along] >> operand.shift if ndim else 0
    # The last "operand" has no memory: its addresses count the matrices, so that `report` knows which one failed.
    operand = &batch.operands[job.signature.count]
    operand.layout = Layout(NULL, &operand.dims.shape[0], &operand.dims.strides[0], ndim, 1)
    operand.stack, operand.shift, operand.repacked, operand.staged = Stack(NULL, 1, 1, 1, 1, 0), 0, False, False
    batch.count = 1
    for axis in range(ndim - 1, -1, -1):
        operand.dims.shape[axis], operand.dims.strides[axis] = batch.shapes.batch[axis], batch.count
        batch.count *= batch.shapes.batch[axis]
    job.count = batch.count


cdef inline void set_stack(BatchOperand* operand, Layout* layout, Order order) noexcept:
    cdef int lead = layout.ndim - 2
    cdef Stack in_bytes = Stack(
        layout.data, layout.shape[lead], layout.shape[lead + 1], layout.strides[lead], layout.strides[lead + 1], 0
    )
    cdef int usable = fill_stack(&operand.stack, in_bytes, operand.reals, operand.shift, order)
    operand.repacked = not usable
    operand.order = BY_ROWS if (usable or order) & BY_ROWS else BY_COLUMNS


cdef inline bint blas_can_index(BatchOperand* operand) noexcept:
    cdef Stack stored = operand.stack
    if operand.order == BY_COLUMNS:
        flip(&stored)
    return stored.row_stride % operand.reals == 0 and stored.columns <= stored.row_stride // operand.reals <= INT_MAX


cdef void choose_route(Batch* batch, int slot, Order order) noexcept:
    """Decides whether the operand reaches the kernel as it is, repacked or staged."""
    cdef BatchOperand* operand = &batch.operands[slot]
    cdef Signature* signature = batch.job.signature
    cdef size_t bits = <size_t>operand.layout.data
    cdef int axis
    if order != EITHER:
        set_stack(operand, &operand.layout, order)
    for axis in range(operand.layout.ndim):
        bits |= operand.layout.strides[axis]
    if batch.call.operands[slot].dtype_id != operand.dtype_id or bits & ((1 << operand.shift) - 1):
        operand.staged = True
    elif operand.repacked:
        operand.staged = (
            slot >= signature.inputs or signature.cores[slot].element != COMPUTED
            or matrix_bytes(operand) > repack_room(batch)
        )
    else:
        operand.staged = batch.plan.uses_lapack and not blas_can_index(operand)


cdef inline Py_ssize_t matrix_bytes(BatchOperand* operand) noexcept nogil:
    return operand.stack.rows * operand.stack.columns * operand.reals << operand.shift


cdef inline Py_ssize_t repack_room(Batch* batch) noexcept nogil:
    return REPACK_BYTES // 64 // batch.job.signature.inputs * 64


cdef bint clashes(Batch* batch, int slot) noexcept:
    """Whether writing this output could change what is yet to be read."""
    cdef Signature* signature = batch.job.signature
    cdef Operand* output = &batch.call.operands[slot]
    cdef int other
    for other in range(0 if output.mode & FRESH else signature.count):
        layout = &batch.call.operands[other].layout
        if other != slot and may_share(layout, &output.layout):
            if slot != signature.inputs or other != signature.twin or not same_elements(layout, &output.layout):
                return True
    return False


cdef void run_repacked(Batch* batch, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Stack current[MAX_OPERANDS]
    cdef Stack pair[2]
    cdef Py_ssize_t largest = 1, group, done = 0, length
    cdef int slot, reals = batch.job.reals_per_element, width = batch.job.kernels.width
    for slot in range(batch.job.signature.inputs):
        if batch.operands[slot].repacked:
            largest = max(largest, matrix_bytes(&batch.operands[slot]))
    group = min(max(REPACK_GROUP_BYTES // largest // width, 1) * width, repack_room(batch) // largest)
    while done < count:
        length = min(group, count - done)
        for slot in range(batch.operand_count):
            current[slot] = stacks[slot]
            current[slot].data = <void*>(<size_t>stacks[slot].data + done * batch.axes[0].strides[slot])
            if batch.operands[slot].repacked:
                pair[0] = pair[1] = current[slot]
                pair[1].data = <char*>workspace + KERNEL_BYTES + slot * repack_room(batch)
                pair[1].step = pair[0].rows * pair[0].columns * reals if pair[0].step else 0
                if batch.operands[slot].order == BY_ROWS:
                    pair[1].row_stride, pair[1].column_stride = pair[0].columns * reals, reals
                else:
                    pair[1].row_stride, pair[1].column_stride = reals, pair[0].rows * reals
                if pair[0].step or done == 0:
                    batch.job.kernels.pack(&batch.job, pair, length if pair[0].step else 1, NULL)
                current[slot] = pair[1]
        batch.plan.kernel(&batch.job, current, length, workspace)
        done += length


cdef void run_range(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Stack stacks[MAX_OPERANDS]
    cdef Py_ssize_t rest, position, length
    cdef bint repacks = False
    cdef int slot, axis
    while start < stop:
        length, rest = stop - start, start
        for slot in range(batch.operand_count):
            stacks[slot] = batch.operands[slot].stack
            repacks |= batch.operands[slot].repacked
        for axis in range(batch.axis_count):
            rest, position = rest // batch.axes[axis].length, rest % batch.axes[axis].length
            if axis == 0:
                length = min(length, batch.axes[0].length - position)
            for slot in range(batch.operand_count):
                stacks[slot].data = <void*>(<size_t>stacks[slot].data + position * batch.axes[axis].strides[slot])
        if repacks:
            run_repacked(batch, stacks, length, workspace)
        else:
            batch.plan.kernel(&batch.job, stacks, length, workspace)
        start += length


cdef int walk(Batch* batch, Layout** layouts) except -1:
    """Runs the kernel on operands that it can take, in runs along a long axis."""
    cdef Axis* axes = batch.axes
    cdef int ndim = batch.shapes.ndim, longest = 0, axis, slot
    for axis in range(ndim):
        axes[ndim - 1 - axis].length = batch.shapes.batch[axis]
        for slot in range(batch.operand_count):
            axes[ndim - 1 - axis].strides[slot] = layouts[slot].strides[axis] if layouts[slot].shape[axis] > 1 else 0
    batch.axis_count = merge_axes(axes, ndim, batch.operand_count)
    for axis in range(1, batch.axis_count):
        if min(axes[axis].length, LONG_RUN) > axes[longest].length:
            longest = axis
    if longest:
        axes[0], axes[longest] = axes[longest], axes[0]
    for slot in range(batch.operand_count):
        operand = &batch.operands[slot]
        if batch.axis_count == 0:
            axes[0].strides[slot] = 0
        operand.stack.step = axes[0].strides[slot] >> operand.shift
        if batch.plan.algorithm and is_interleaved(&operand.stack, batch.job.reals_per_element):
            operand.repacked = False  # It is in the lanes' form already.
    return run_items(run_range, batch, batch.count, batch.plan.nanoseconds, batch.plan.multiple, batch.interruptible)


cdef object new_staging(Batch* batch, BatchOperand* operand, Layout* staging):
    """Returns what keeps its memory."""
    cdef Layout* layout = &operand.layout
    cdef int last = layout.ndim - 1
    cdef bint swaps = operand.order == BY_COLUMNS
    if swaps:
        layout.shape[last], layout.shape[last - 1] = layout.shape[last - 1], layout.shape[last]
    scratch = steal(new_memory(batch.call, operand.dtype_id, layout.shape, layout.ndim, False, host_place))
    staging[0] = layout_of(scratch) if batch.call.domain else layout_of_array(scratch)
    if swaps:
        layout.shape[last], layout.shape[last - 1] = layout.shape[last - 1], layout.shape[last]
        staging.shape = layout.shape
        staging.strides[last], staging.strides[last - 1] = staging.strides[last - 1], staging.strides[last]
    return scratch


cdef int run_slice(Batch* batch) except -1:
    cdef Layout staging[MAX_OPERANDS]
    cdef Layout* layouts[MAX_OPERANDS]
    cdef int inputs = batch.job.signature.inputs, slot
    cdef list kept = None
    for slot in range(batch.operand_count):
        operand, given = &batch.operands[slot], &batch.call.operands[slot]
        layouts[slot] = &staging[slot] if operand.staged else &operand.layout
        operand.stack.data = operand.layout.data
        if operand.staged:
            kept = [kept, new_staging(batch, operand, layouts[slot])]
            set_stack(operand, layouts[slot], operand.order)
            if given.mode & READS:
                copy_elements(layouts[slot], operand.dtype_id, &operand.layout, given.dtype_id)
    walk(batch, layouts)
    for slot in range(inputs, 0 if batch.job.saw_nonfinite else batch.operand_count):
        operand = &batch.operands[slot]
        if operand.staged:
            copy_elements(&operand.layout, batch.call.operands[slot].dtype_id, layouts[slot], operand.dtype_id)
    return 0


cdef int run_in_slices(Batch* batch, int axis, Py_ssize_t most) except -1:
    """Cuts the batch along this axis and later ones, so that scratch is needed for `most` matrices at a time."""
    if batch.count <= most:
        return run_slice(batch)
    cdef Py_ssize_t length = batch.shapes.batch[axis], inner = batch.count // length
    cdef Py_ssize_t start = 0, step = max(most // inner, 1)
    while start < length:
        select_slice(batch, axis, step if start else 0, min(step, length - start), inner)
        run_in_slices(batch, axis + 1, most)
        start += step
    select_slice(batch, axis, step - start, length, inner)
    return 0


cdef void select_slice(Batch* batch, int axis, Py_ssize_t advance, Py_ssize_t length, Py_ssize_t inner) noexcept:
    cdef int slot
    batch.shapes.batch[axis], batch.count = length, length * inner
    for slot in range(batch.operand_count):
        layout = &batch.operands[slot].layout
        if layout.strides[axis]:
            layout.data, layout.shape[axis] = <char*>(<size_t>layout.data + advance * layout.strides[axis]), length


cdef int run_operands(Batch* batch, int operand_count, bint in_one_slice) except -1:
    cdef Py_ssize_t staged_bytes = 0
    cdef int slot
    batch.operand_count = operand_count
    for slot in range(operand_count):
        operand = &batch.operands[slot]
        if operand.staged and element_count(&operand.layout) > operand.stack.rows * operand.stack.columns:
            staged_bytes += matrix_bytes(operand)
    if in_one_slice or staged_bytes == 0:
        return run_slice(batch)
    return run_in_slices(batch, 0, max(SLICE_BYTES // staged_bytes, SMALLEST_SLICE))


cdef void scan_inputs(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef int slot
    for slot in range(job.signature.inputs):
        if job.signature.cores[slot].element == COMPUTED:
            job.kernels.scan(job, &stacks[slot], count, NULL)


cdef int scan_first(Batch* batch) except -1:
    """Looks for numbers that are not finite ahead of the kernel, so that a refusal overwrites nothing."""
    cdef Plan plan = batch.plan
    cdef double nanoseconds = 0.015 * matrix_bytes(&batch.operands[0])
    batch.plan = Plan(scan_inputs, nanoseconds, 1, NULL, NULL, False, EITHER, False, 0)
    run_operands(batch, batch.job.signature.inputs, False)
    batch.plan, batch.job.check_finite = plan, False
    return 0


cdef int run_batch(Batch* batch) except -1:
    """Runs the plan's kernel, which must be loaded, on every matrix."""
    cdef Signature* signature = batch.job.signature
    cdef bint any_clash = False, overwrites = batch.job.overwrites_first
    cdef int slot
    for slot in range(signature.inputs, signature.count):
        choose_route(batch, slot, batch.plan.order if slot == signature.inputs else EITHER)
        overwrites |= not batch.call.operands[slot].mode & FRESH
        if clashes(batch, slot):
            batch.operands[slot].staged = any_clash = True
    for slot in range(signature.inputs):
        alike = slot == signature.twin and batch.plan.twin_alike
        choose_route(batch, slot, batch.operands[signature.inputs].order if alike else EITHER)
    if batch.job.check_finite and overwrites:
        scan_first(batch)
    return 0 if batch.job.saw_nonfinite else run_operands(batch, signature.count + 1, any_clash)

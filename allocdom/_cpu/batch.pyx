"""Brings operands into the form that a kernel needs, and walks it over the batch."""

cimport numpy as cnp
from libc.limits cimport INT_MAX

from allocdom._core.array.layout cimport Dims, may_share, same_elements
from allocdom._core.base.threads cimport WORKSPACE_BYTES, run_items
from allocdom._core.dispatch.call cimport FRESH, READS, new_scratch
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._cpu.kernels cimport KERNEL_BYTES, flip, is_interleaved
from allocdom._cpu.variants cimport kernels_for


cdef enum:
    PACK_BYTES = (WORKSPACE_BYTES - KERNEL_BYTES) // 2  # for each of two inputs
    PACK_GROUP_BYTES = 128 << 10


cdef int begin_batch(Batch* batch, Call* call, Py_ssize_t* shape, int ndim) except -1:
    cdef int dtype_id = call.options.dtype_id, axis
    cdef Job* job = &batch.job
    job.double_precision = dtype_id == cnp.NPY_DOUBLE or dtype_id == cnp.NPY_CDOUBLE
    job.reals_per_element = 1 if dtype_id == cnp.NPY_DOUBLE or dtype_id == cnp.NPY_FLOAT else 2
    job.kernels = kernels_for(job.double_precision)
    job.saw_nonfinite = job.saw_failure = job.saw_doubt = False
    batch.call, batch.dtype_id, batch.ndim = call, dtype_id, ndim
    batch.for_blas = False
    batch.operand_count = 0
    batch.staged_output = NULL
    batch.count = 1
    for axis in range(ndim):
        batch.shape[axis] = shape[axis]
        batch.count *= shape[axis]
    return 0


cdef inline int stored_orders(Layout* layout, Core core) noexcept:
    """The orders in which the matrices can be said to be stored. A strided vector is one short line after another."""
    cdef int last = layout.ndim - 1
    cdef bint last_packed = layout.shape[last] == 1 or layout.strides[last] == layout.itemsize
    if core == ROW:
        return EITHER if last_packed else BY_COLUMNS
    if core == COLUMN:
        return EITHER if last_packed else BY_ROWS
    return last_packed * BY_ROWS + (
        layout.shape[last - 1] == 1 or layout.strides[last - 1] == layout.itemsize
    ) * BY_COLUMNS


cdef Order order_of(Operand* operand, Core core) noexcept:
    """The order that costs least for this operand."""
    return BY_COLUMNS if stored_orders(&operand.layout, core) == BY_COLUMNS else BY_ROWS


cdef inline bint describe(Batch* batch, Part* part, Layout* layout, Core core, Order order) noexcept:
    """Fills the part in. Returns whether the layout is aligned."""
    cdef int shift = 2 + batch.job.double_precision, lead = layout.ndim - core_ndim(core), axis, own
    cdef int last = layout.ndim - 1, reals = batch.job.reals_per_element, usable = stored_orders(layout, core) & order
    cdef Stack* stack = &part.stack
    cdef size_t bits = <size_t>layout.data | layout.strides[last] | layout.strides[lead]
    stack.data = layout.data
    stack.rows, stack.row_stride = 1 if core == ROW else layout.shape[lead], layout.strides[lead] >> shift
    stack.columns, stack.column_stride = 1 if core == COLUMN else layout.shape[last], layout.strides[last] >> shift
    stack.step = 0
    part.unit = 1 << shift
    part.repacked = not usable
    part.order = BY_ROWS if (usable or order) & BY_ROWS else BY_COLUMNS
    if usable & BY_ROWS:
        stack.column_stride = reals
        stack.row_stride = stack.row_stride if stack.rows > 1 else stack.columns * reals
    elif usable:
        stack.row_stride = reals
        stack.column_stride = stack.column_stride if stack.columns > 1 else stack.rows * reals
    for axis in range(batch.ndim):
        own = axis + lead - batch.ndim
        part.strides[axis] = layout.strides[own] if own >= 0 and layout.shape[own] > 1 else 0
        bits |= part.strides[axis]
    return not bits & (part.unit - 1)


cdef inline bint blas_can_index(Part* part, int reals) noexcept:
    cdef Stack stored = part.stack
    if part.order == BY_COLUMNS:
        flip(&stored)
    return stored.row_stride % reals == 0 and stored.columns <= stored.row_stride // reals <= INT_MAX


cdef int scratch_like(Batch* batch, Layout* layout, Core core, Order order, Layout* scratch) except -1:
    cdef Dims dims
    cdef int axis, last = layout.ndim - 1
    cdef bint swap = core == MATRIX and order == BY_COLUMNS
    for axis in range(layout.ndim):
        dims.shape[axis] = layout.shape[axis]
    if swap:
        dims.shape[last], dims.shape[last - 1] = dims.shape[last - 1], dims.shape[last]
    new_scratch(batch.call, batch.dtype_id, dims.shape, layout.ndim, False, scratch)
    if swap:
        scratch.shape = layout.shape
        scratch.strides[last], scratch.strides[last - 1] = scratch.strides[last - 1], scratch.strides[last]
    return 0


cdef int set_input(Batch* batch, int slot, Operand* operand, Core core, Order order) except -1:
    """Slots 0 and 1 take inputs."""
    cdef Part* part = &batch.operands[slot]
    cdef Layout scratch
    batch.operand_count = max(batch.operand_count, slot + 1)
    if operand.dtype_id == batch.dtype_id and describe(batch, part, &operand.layout, core, order):
        if part.repacked:
            if part.stack.rows * part.stack.columns * operand.layout.itemsize <= PACK_BYTES:
                return 0
        elif not batch.for_blas or blas_can_index(part, batch.job.reals_per_element):
            return 0
    scratch_like(batch, &operand.layout, core, order_of(operand, core) if order == EITHER else order, &scratch)
    copy_elements(&scratch, batch.dtype_id, &operand.layout, operand.dtype_id)
    describe(batch, part, &scratch, core, order)
    return 0


cdef bint clashes(Call* call, Operand* output, Operand* in_place) noexcept:
    cdef Operand* other
    cdef int i
    for i in range(0 if output.mode & FRESH else call.count):
        other = &call.operands[i]
        if other != output and may_share(&other.layout, &output.layout):
            if other != in_place or not same_elements(&other.layout, &output.layout):
                return True
    return False


cdef Order set_output(
    Batch* batch, int slot, Operand* operand, Core core, Order order, Operand* in_place
) except <Order>0:
    """Returns the order that the kernel gets. It may write over `in_place`, if that has the very same elements."""
    cdef Part* part = &batch.operands[slot]
    batch.operand_count = max(batch.operand_count, slot + 1)
    if (
        operand.dtype_id != batch.dtype_id or not describe(batch, part, &operand.layout, core, order) or part.repacked
        or (batch.for_blas and not blas_can_index(part, batch.job.reals_per_element))
        or clashes(batch.call, operand, in_place)
    ):
        scratch_like(batch, &operand.layout, core, order, &batch.staging)
        if operand.mode & READS:
            copy_elements(&batch.staging, batch.dtype_id, &operand.layout, operand.dtype_id)
        describe(batch, part, &batch.staging, core, order)
        batch.staged_output = operand
    return part.order


cdef void set_codes(Batch* batch, int slot, Layout* codes) noexcept:
    """One number for each matrix, in a fresh array with the batch's shape."""
    cdef Part* part = &batch.operands[slot]
    cdef int axis
    batch.operand_count = max(batch.operand_count, slot + 1)
    part.stack = Stack(codes.data, 1, 1, 1, 1, 0)
    part.unit = codes.itemsize
    part.repacked = False
    for axis in range(batch.ndim):
        part.strides[axis] = codes.strides[axis]


cdef void transpose_part(Batch* batch, int slot) noexcept:
    flip(&batch.operands[slot].stack)
    batch.operands[slot].order = <Order>(EITHER - batch.operands[slot].order)


cdef void simplify_axes(Batch* batch) noexcept:
    """Merges the axes that can be, and puts the longest last: kernels take one run along it at a time."""
    cdef int kept = 0, longest = 0, axis, slot
    cdef Py_ssize_t* strides
    cdef bint merges
    for axis in range(batch.ndim):
        merges = kept > 0
        for slot in range(batch.operand_count if merges else 0):
            strides = batch.operands[slot].strides
            merges &= strides[kept - 1] == strides[axis] * batch.shape[axis]
        if merges:
            batch.shape[kept - 1] *= batch.shape[axis]
        elif batch.shape[axis] > 1:
            batch.shape[kept] = batch.shape[axis]
            kept += 1
        else:
            continue
        for slot in range(batch.operand_count):
            batch.operands[slot].strides[kept - 1] = batch.operands[slot].strides[axis]
    batch.ndim = kept
    if kept == 0:
        return
    for axis in range(kept):
        if batch.shape[axis] >= min(batch.shape[longest], 64):
            longest = axis
    batch.shape[longest], batch.shape[kept - 1] = batch.shape[kept - 1], batch.shape[longest]
    for slot in range(batch.operand_count):
        strides = batch.operands[slot].strides
        strides[longest], strides[kept - 1] = strides[kept - 1], strides[longest]
        batch.operands[slot].stack.step = strides[kept - 1] // batch.operands[slot].unit


cdef void run_repacked(Batch* batch, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Stack current[MAX_STACKS]
    cdef Stack pair[2]
    cdef Py_ssize_t largest = 1, group, done = 0, size, length
    cdef int slot, reals = batch.job.reals_per_element, width = batch.job.kernels.width
    for slot in range(2):
        if slot < batch.operand_count and batch.operands[slot].repacked:
            largest = max(largest, stacks[slot].rows * stacks[slot].columns * reals * batch.operands[slot].unit)
    group = min(max(PACK_GROUP_BYTES // largest // width, 1) * width, PACK_BYTES // largest)
    while done < count:
        length = min(group, count - done)
        for slot in range(batch.operand_count):
            current[slot] = stacks[slot]
            current[slot].data = <char*>stacks[slot].data + done * stacks[slot].step * batch.operands[slot].unit
            if batch.operands[slot].repacked:
                pair[0] = pair[1] = current[slot]
                size = pair[0].rows * pair[0].columns * reals
                pair[1].data = <char*>workspace + KERNEL_BYTES + slot * PACK_BYTES
                pair[1].step = size if pair[0].step else 0
                if batch.operands[slot].order == BY_ROWS:
                    pair[1].row_stride, pair[1].column_stride = pair[0].columns * reals, reals
                else:
                    pair[1].row_stride, pair[1].column_stride = reals, pair[0].rows * reals
                if pair[0].step or done == 0:
                    batch.job.kernels.pack(&batch.job, pair, length if pair[0].step else 1, NULL)
                current[slot] = pair[1]
        batch.kernel(&batch.job, current, length, workspace)
        done += length


cdef void run_range(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Stack stacks[MAX_STACKS]
    cdef Py_ssize_t rest, position, length
    cdef int slot, axis
    while start < stop:
        length, rest = stop - start, start
        for slot in range(batch.operand_count):
            stacks[slot] = batch.operands[slot].stack
        for axis in range(batch.ndim - 1, -1, -1):
            rest, position = rest // batch.shape[axis], rest % batch.shape[axis]
            if axis == batch.ndim - 1:
                length = min(length, batch.shape[axis] - position)
            for slot in range(batch.operand_count):
                stacks[slot].data = <char*>stacks[slot].data + position * batch.operands[slot].strides[axis]
        if batch.operands[0].repacked or (batch.operand_count > 1 and batch.operands[1].repacked):
            run_repacked(batch, stacks, length, workspace)
        else:
            batch.kernel(&batch.job, stacks, length, workspace)
        start += length


cdef int run_batch(Batch* batch, Kernel kernel, double nanoseconds, Py_ssize_t multiple) except -1:
    """`nanoseconds` is a guess for one matrix. Threads get runs of `multiple` matrices."""
    cdef int slot
    if batch.ndim:
        simplify_axes(batch)
    cdef bint in_lanes = kernel == batch.job.kernels.cholesky_lanes or kernel == batch.job.kernels.solve_lanes
    for slot in range(2 if in_lanes else 0):
        batch.operands[slot].repacked &= not is_interleaved(&batch.operands[slot].stack, batch.job.reals_per_element)
    batch.kernel = kernel
    return run_items(run_range, batch, batch.count, nanoseconds, multiple)


cdef int scan_input(Batch* batch, int slot) except -1:
    """Looks for numbers that are not finite ahead of the kernel, for when that will overwrite something."""
    cdef Batch scan = batch[0]
    scan.operands[0] = batch.operands[slot]
    scan.operand_count = 1
    run_batch(&scan, batch.job.kernels.scan, 0.1 * scan.operands[0].stack.rows * scan.operands[0].stack.columns, 1)
    batch.job.saw_nonfinite |= scan.job.saw_nonfinite
    return 0


cdef int finish_batch(Batch* batch) except -1:
    if batch.staged_output:
        copy_elements(&batch.staged_output.layout, batch.staged_output.dtype_id, &batch.staging, batch.dtype_id)
    return 0

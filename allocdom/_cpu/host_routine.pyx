"""`HostRoutine`: a routine with kernels for the CPU. All that a routine adds is its `plan`, which chooses one."""

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.stdlib cimport free
from libc.string cimport memset

from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.base.forks cimport allow_forks, hold_off_forks
from allocdom._core.base.system cimport thread_workspace
from allocdom._core.base.threads cimport ONE_THREAD, WORKSPACE_BYTES
from allocdom._core.dispatch.call cimport FRESH, WRITES, Call, Operand, new_scratch, operands_may_share
from allocdom._core.dispatch.routine cimport dtype_for, is_lapack_dtype, match_shapes
from allocdom._core.dispatch.signature cimport ABSENT_AXIS, COMPUTED, MAX_OPERANDS, CommonOptions, Core, Signature
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport BY_COLUMNS, BY_ROWS, EITHER, Batch, describe_batch, fill_stack, run_batch, size_shift
from allocdom._cpu.kernels cimport Kernel, Kernels, by_rows
from allocdom._cpu.lapack.routines cimport load_lapack

cnp.import_array()

cdef KernelModule TILED = KernelModule("tiled.table"), LANE_DRIVER = KernelModule("lanes.driver")
declared = {}  # every routine, by its name and the outputs in its signature
cdef double SMALL_NANOSECONDS = 3000  # that a call may take in one go, without holds


cdef inline void begin_job(Job* job, Plan* plan, HostRoutine routine, Call* call) noexcept:
    job.signature, job.options = &routine.signature, call.options
    job.double_precision = call.dtype_id == cnp.NPY_DOUBLE or call.dtype_id == cnp.NPY_CDOUBLE
    job.reals_per_element = 1 if call.dtype_id == cnp.NPY_DOUBLE or call.dtype_id == cnp.NPY_FLOAT else 2
    job.check_finite = (<CommonOptions*>call.options).check_finite
    job.overwrites_first = call.operands[0].mode & WRITES
    job.room, job.info = NULL, NULL
    job.saw_nonfinite = job.saw_failure = job.saw_warning = False
    plan.multiple, plan.algorithm, plan.module, plan.order, plan.room = 1, NULL, NULL, EITHER, 0
    plan.uses_lapack = plan.twin_alike = False


cdef inline bint stack_as_it_is(Stack* stack, Layout* layout, Core* core, int reals, int shift, int absent) noexcept:
    """Whether the operand is one aligned matrix, by rows or by columns. `absent` is as in `Shapes`."""
    cdef Stack given = Stack(layout.data, 1, 1, 0, 0, 0)
    if layout.ndim == 2:
        if core.ndim < 2 or absent & (1 << core.rows | 1 << core.columns):
            return False
        given = Stack(layout.data, layout.shape[0], layout.shape[1], layout.strides[0], layout.strides[1], 0)
    elif layout.ndim == 1:
        if absent >> core.rows & 1 == absent >> core.columns & 1:
            return False
        if absent >> core.rows & 1:
            given.columns, given.column_stride = layout.shape[0], layout.strides[0]
        else:
            given.rows, given.row_stride = layout.shape[0], layout.strides[0]
    elif layout.ndim:
        return False
    if given.rows == 0 or given.columns == 0:
        return False
    if (<size_t>given.data | given.row_stride | given.column_stride) & ((1 << shift) - 1):
        return False
    return fill_stack(stack, given, reals, shift, EITHER)


cdef inline bint stack_operands(Stack* stacks, HostRoutine routine, Call* call, Job* job) noexcept:
    """Whether a kernel can take all of them as they are."""
    cdef int absent = 1 << ABSENT_AXIS, dtype_id = call.dtype_id, count = routine.signature.count, slot
    cdef int reals = job.reals_per_element, shift = size_shift(COMPUTED, job.double_precision)
    cdef Operand* operand = call.operands
    cdef Core* core = routine.signature.cores
    for slot in range(count):
        if operand.layout.ndim == 1 and slot < routine.signature.inputs:
            absent |= 1 << core.optional
        if core.element == COMPUTED:  # The usual case, for which all is worked out already.
            if operand.dtype_id != dtype_id or not stack_as_it_is(stacks, &operand.layout, core, reals, shift, absent):
                return False
        elif operand.dtype_id != dtype_for(core.element, dtype_id) or not stack_as_it_is(
            stacks, &operand.layout, core, reals_in(core, reals), size_shift(core.element, shift - 2), absent
        ):
            return False
        if operand.mode & (WRITES | FRESH) == WRITES and not is_free_to_write(routine, call, slot):
            return False
        stacks, operand, core = stacks + 1, operand + 1, core + 1
    stacks.data, stacks.step = NULL, 0
    return True


cdef bint is_free_to_write(HostRoutine routine, Call* call, int slot) noexcept:
    """A small call that goes wrong is simply run again, so it may write to `out` only if it cannot go wrong."""
    cdef int other
    if routine.failure is not None or routine.warning is not None or (<CommonOptions*>call.options).check_finite:
        return False
    for other in range(slot):
        if operands_may_share(&call.operands[other], &call.operands[slot]):
            return False
    return True


cdef inline bint suits_plan(Plan* plan, Job* job, Stack* stacks) noexcept:
    cdef bint rows = by_rows(&stacks[job.signature.inputs], job.reals_per_element)
    if plan.twin_alike and by_rows(&stacks[job.signature.twin], job.reals_per_element) != rows:
        return False
    return plan.order & (BY_ROWS if rows else BY_COLUMNS) and not plan.uses_lapack and plan.room <= KERNEL_BYTES // 2


cdef int begin_batch(Batch* batch, HostRoutine routine, Call* call) except -1:
    batch.call, batch.interruptible = call, True
    match_shapes(routine, call, &batch.shapes)
    begin_job(&batch.job, &batch.plan, routine, call)
    describe_batch(batch)
    return 0


cdef int plan_batch(Batch* batch, HostRoutine routine) except -1:
    cdef Stack stacks[MAX_OPERANDS]
    cdef int slot
    for slot in range(routine.signature.count):
        stacks[slot] = batch.operands[slot].stack
    batch.job.kernels = <Kernels*>TILED.load(batch.job.double_precision)
    routine.plan(&batch.plan, &batch.job, stacks)
    return 0


cdef int run_plan(Batch* batch) except -1:
    cdef Job* job = &batch.job
    cdef Plan* plan = &batch.plan
    cdef Py_ssize_t room = plan.room
    cdef Layout scratch
    if plan.algorithm:
        plan.kernel = <Kernel>LANE_DRIVER.load(job.double_precision)
        job.lanes.algorithm = (<KernelModule>plan.algorithm).load(job.double_precision)
    elif plan.module:
        plan.kernel = <Kernel>(<KernelModule>plan.module).load(job.double_precision)
    for slot in range(job.signature.count if plan.uses_lapack else 0):
        if max(batch.operands[slot].stack.rows, batch.operands[slot].stack.columns) > INT_MAX:
            raise ValueError(f"LAPACK takes no matrix with more than {INT_MAX} rows or columns")
    if room > KERNEL_BYTES // 2:
        new_scratch(batch.call, cnp.NPY_UBYTE, &room, 1, False, &scratch)
        job.room, plan.multiple = scratch.data, ONE_THREAD
    if not plan.uses_lapack:
        return run_batch(batch)
    load_lapack()
    hold_off_forks()  # OpenBLAS stops its threads for a fork, and hangs if they are busy.
    try:
        return run_batch(batch)
    finally:
        allow_forks()


cdef int report_outcome(HostRoutine routine, Batch* batch) except -1:
    cdef Job* job = &batch.job
    cdef Py_ssize_t step = sizeof(int)
    cdef Layout layout = Layout(<char*>job.info, &job.count, &step, 1, sizeof(int))
    if job.saw_nonfinite:
        raise ValueError(f"{routine.name}: array must not contain infs or NaNs")
    if job.info == NULL:
        raise MemoryError(f"{routine.name} failed, and no memory is left to say for which matrices")
    recorded = array_over(&layout, cnp.NPY_INT, True, None)
    info = recorded.reshape([batch.shapes.batch[axis] for axis in range(batch.shapes.ndim)]).copy()
    recorded.clip(0, None, recorded)  # An `info` result has failures alone.
    if job.saw_failure and not routine.signature.returns_info:
        raise routine.failure(routine.name, info.clip(0, None, info))
    if job.saw_warning:
        routine.warning(routine.name, info)
    return 0


cdef class HostRoutine(Routine):
    """`warning(name, info)` is called if some matrix has a negative code.

    `when_empty(*outputs)` fills in ndarrays over the outputs if the first input's matrices have no elements.
    They start as zeros.
    """

    def __init__(self, *arguments, warning=None, when_empty=None, **rest):
        Routine.__init__(self, *arguments, **rest)
        self.warning, self.when_empty = warning, when_empty
        declared.setdefault((self.name, self.text.partition('-> ')[2]), self)

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        """Chooses the kernel for `job.count` matrices of the stacks' sizes. It may run no Python code."""

    cdef bint run_small(self, Call* call) noexcept:
        cdef Signature* signature = &self.signature
        cdef Stack stacks[MAX_OPERANDS]
        cdef Job job
        cdef Plan plan
        cdef int info = 0
        begin_job(&job, &plan, self, call)
        job.kernels, job.count, job.info = <Kernels*>TILED.loaded[job.double_precision], 1, &info
        if job.kernels == NULL or job.overwrites_first or not is_lapack_dtype(call.dtype_id):
            return False
        if not stack_operands(stacks, self, call, &job):
            return False
        self.plan(&plan, &job, stacks)
        if plan.algorithm:
            plan.kernel = <Kernel>LANE_DRIVER.loaded[job.double_precision]
            job.lanes.algorithm = (<KernelModule>plan.algorithm).loaded[job.double_precision]
            if plan.kernel == NULL or job.lanes.algorithm == NULL:
                return False
        elif plan.module:
            plan.kernel = <Kernel>(<KernelModule>plan.module).loaded[job.double_precision]
            if plan.kernel == NULL:
                return False
        cdef void* workspace = thread_workspace(WORKSPACE_BYTES)
        if plan.nanoseconds > SMALL_NANOSECONDS or workspace == NULL or not suits_plan(&plan, &job, stacks):
            return False
        plan.kernel(&job, stacks, 1, workspace)
        if signature.returns_info:
            (<int*>call.operands[signature.count].layout.data)[0] = 0
        return not (job.saw_nonfinite or info)

    cdef int run(self, Call* call) except -1:
        cdef Batch batch
        cdef Job* job = &batch.job
        cdef int inputs = self.signature.inputs, count = self.signature.count, slot
        cdef bint has_results = False
        begin_batch(&batch, self, call)
        if self.signature.returns_info:
            job.info = <int*>memset(call.operands[count].layout.data, 0, job.count * sizeof(int))
        for slot in range(inputs, count):
            has_results |= element_count(&call.operands[slot].layout) > 0
        if not has_results:
            return 0
        if batch.operands[0].stack.rows == 0 or batch.operands[0].stack.columns == 0:
            return fill_empty(self, call)
        plan_batch(&batch, self)
        try:
            run_plan(&batch)
            return report_outcome(self, &batch) if job.saw_nonfinite or job.saw_failure or job.saw_warning else 0
        finally:
            if not self.signature.returns_info:
                free(job.info)


cdef int fill_empty(HostRoutine routine, Call* call) except -1:
    cdef int slot
    outputs = [
        array_over(&call.operands[slot].layout, call.operands[slot].dtype_id, True, None)
        for slot in range(routine.signature.inputs, routine.signature.count)
    ]
    for output in outputs:
        output.fill(0)
    if routine.when_empty is not None:
        routine.when_empty(*outputs)
    return 0

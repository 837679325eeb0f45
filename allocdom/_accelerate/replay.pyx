"""Runs a thread's last kernel again on other addresses, without the GIL.

NumPy cuts a broadcast batch into many calls of one shape, and releases the GIL around them. Planning a call needs the
GIL, and beside a busy Python thread each wait for it takes 5 ms. So only the first of those calls is planned.
"""

from libc.string cimport memcmp, memcpy

from allocdom._core.base.system cimport thread_workspace
from allocdom._core.base.threads cimport WORKSPACE_BYTES, spread
from allocdom._core.dispatch.signature cimport MAX_OPERANDS
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.kernels cimport Stack

cdef struct Run:
    void* loop
    Py_ssize_t lengths[MAX_OPERANDS]
    Py_ssize_t steps[3 * MAX_OPERANDS]
    Job job
    Plan plan
    const int* arguments  # NumPy's, for each operand
    Stack stacks[MAX_OPERANDS]
    Py_ssize_t distances[MAX_OPERANDS]  # between each stack's matrices, in bytes

cdef extern from * nogil:
    """
    #define THREAD_LOCAL_LIKE(pointer) ({ static _Thread_local __typeof__(*(pointer)) value; &value; })
    """
    Run* THREAD_LOCAL_LIKE(Run* pointer)


cdef inline Run* last_run() noexcept nogil:
    return THREAD_LOCAL_LIKE(<Run*>NULL)


cdef void remember(LoopCall* call, Batch* batch, const int* arguments) noexcept nogil:
    """Keeps a batch that has run, if its kernel took NumPy's memory as it is."""
    cdef Run* run = last_run()
    cdef int slot
    if batch.axis_count != 1 or batch.job.room:
        return
    for slot in range(batch.operand_count):
        if batch.operands[slot].repacked or batch.operands[slot].staged:
            return
    run.loop, run.job, run.plan, run.arguments = call.loop, batch.job, batch.plan, arguments
    memcpy(run.lengths, call.lengths, call.length_count * sizeof(Py_ssize_t))
    memcpy(run.steps, call.steps, call.step_count * sizeof(Py_ssize_t))
    for slot in range(batch.operand_count):
        run.stacks[slot], run.distances[slot] = batch.operands[slot].stack, batch.axes[0].strides[slot]


cdef void run_range(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef Stack stacks[MAX_OPERANDS]
    cdef int slot
    for slot in range(run.job.signature.count + 1):  # The last one only counts the matrices.
        stacks[slot] = run.stacks[slot]
        stacks[slot].data = <void*>(<size_t>stacks[slot].data + start * run.distances[slot])
    run.plan.kernel(&run.job, stacks, stop - start, workspace)


cdef bint replay(LoopCall* call, Job* job) noexcept nogil:
    """Returns False if the call is unlike the last one. Otherwise `job` says how it went."""
    cdef Run* run = last_run()
    cdef int slot
    if (
        run.loop != call.loop or memcmp(run.lengths, call.lengths, call.length_count * sizeof(Py_ssize_t))
        or memcmp(run.steps, call.steps, call.step_count * sizeof(Py_ssize_t))
    ):
        return False
    for slot in range(run.job.signature.count):
        run.stacks[slot].data = call.args[run.arguments[slot]]
    run.job.info = NULL
    run.job.saw_nonfinite = run.job.saw_failure = run.job.saw_warning = False
    # The workspace exists, since this thread has used it for the first run.
    spread(run_range, run, run.job.count, run.plan.nanoseconds, run.plan.multiple, thread_workspace(WORKSPACE_BYTES))
    job[0] = run.job
    return True

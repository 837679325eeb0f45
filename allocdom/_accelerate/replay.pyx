"""Each thread's latest plans, so that a call with the same shapes and strides needs no planning, and so no GIL.

NumPy cuts a broadcast batch into many like calls and releases the GIL around them. Beside a busy Python thread, each
wait for the GIL would take 5 ms. Loops of small calls gain too, since planning costs as much as their arithmetic.
"""

from libc.string cimport memcmp, memcpy

from allocdom._core.base.system cimport thread_workspace
from allocdom._core.base.threads cimport WORKSPACE_BYTES, spread
from allocdom._core.dispatch.signature cimport MAX_OPERANDS
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.kernels cimport Stack

cdef enum:
    RUNS_KEPT = 16

cdef struct Run:
    void* loop
    Py_ssize_t lengths[MAX_OPERANDS]
    Py_ssize_t steps[3 * MAX_OPERANDS]
    const int* arguments  # NumPy's, for each operand; NULL if such calls are left to NumPy
    Job job
    Plan plan
    Stack stacks[MAX_OPERANDS]
    Py_ssize_t distances[MAX_OPERANDS]  # between each stack's matrices, in bytes

cdef struct History:
    Run runs[RUNS_KEPT]
    int oldest

cdef extern from * nogil:
    """
    #define THREAD_LOCAL_LIKE(pointer) ({ static _Thread_local __typeof__(*(pointer)) value; &value; })
    """
    History* THREAD_LOCAL_LIKE(History* pointer)


cdef inline History* history() noexcept nogil:
    return THREAD_LOCAL_LIKE(<History*>NULL)


cdef Run* find_run(LoopCall* call) noexcept nogil:
    cdef Run* runs = history().runs
    cdef int i
    for i in range(RUNS_KEPT):
        if (
            runs[i].loop == call.loop
            and memcmp(runs[i].lengths, call.lengths, call.length_count * sizeof(Py_ssize_t)) == 0
            and memcmp(runs[i].steps, call.steps, call.step_count * sizeof(Py_ssize_t)) == 0
        ):
            return &runs[i]
    return NULL


cdef Run* new_run(LoopCall* call, const int* arguments) noexcept nogil:
    cdef History* kept = history()
    cdef Run* run = &kept.runs[kept.oldest]
    kept.oldest = (kept.oldest + 1) % RUNS_KEPT
    run.loop, run.arguments = call.loop, arguments
    memcpy(run.lengths, call.lengths, call.length_count * sizeof(Py_ssize_t))
    memcpy(run.steps, call.steps, call.step_count * sizeof(Py_ssize_t))
    return run


cdef void remember_refusal(LoopCall* call) noexcept nogil:
    new_run(call, NULL)


cdef void remember_run(LoopCall* call, Batch* batch, const int* arguments) noexcept nogil:
    """Keeps a batch that has run, if its kernel took NumPy's memory as it is."""
    cdef int slot
    if batch.job.room:
        return
    for slot in range(batch.operand_count):
        if batch.operands[slot].repacked or batch.operands[slot].staged:
            return
    cdef Run* run = new_run(call, arguments)
    run.job, run.plan = batch.job, batch.plan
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


cdef Precedent replay(LoopCall* call, Job* job) noexcept nogil:
    """If the call is REPLAYED, `job` says how it went."""
    cdef Run* run = find_run(call)
    cdef int slot
    if run == NULL or run.arguments == NULL:
        return LEFT_TO_NUMPY if run else UNKNOWN
    for slot in range(run.job.signature.count):
        run.stacks[slot].data = call.args[run.arguments[slot]]
    run.job.info = NULL
    run.job.saw_nonfinite = run.job.saw_failure = run.job.saw_warning = False
    # The workspace exists, since this thread has used it for the first run.
    spread(run_range, run, run.job.count, run.plan.nanoseconds, run.plan.multiple, thread_workspace(WORKSPACE_BYTES))
    job[0] = run.job
    return REPLAYED

"""Replaces the inner loops of NumPy's generalized ufuncs with our routines.

Whatever is unusual goes to NumPy's own loop: sizes that we would hand to LAPACK anyway, and each matrix that is not
finite, fails or is nearly singular. So errors, warnings and NaN stay NumPy's.
"""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from allocdom._accelerate.replay cimport (
    LEFT_TO_NUMPY, REPLAYED, LoopCall, Precedent, remember_refusal, remember_run, replay,
)
from allocdom._core.array.dtypes cimport dtype_table
from allocdom._core.array.layout cimport Layout
from allocdom._core.dispatch.call cimport FRESH, READS, WRITES, Call, Operand, begin, end
from allocdom._cpu.batch cimport Batch
from allocdom._cpu.host_routine cimport begin_batch, plan_batch, run_plan
from allocdom._cpu.kernels cimport Job, Stack

cnp.import_array()
cnp.import_umath()

cdef extern from "<fenv.h>" nogil:
    enum: FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef extern from "trampolines.h" nogil:
    enum: TRAMPOLINE_COUNT
    ctypedef void (*InnerLoop)(char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data) noexcept
    const InnerLoop* trampolines
    void (*trampoline_target)(int, char**, const Py_ssize_t*, const Py_ssize_t*, void*) noexcept
    void count_one "__sync_fetch_and_add"(long long* counter, long long one)

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nin, nargs, core_num_dim_ix
        int* core_num_dims
        int* core_dim_ixs
        int* core_offsets
        const char* types
        InnerLoop* functions
    int PyUFunc_ReplaceLoopBySignature(PyUFuncObject*, InnerLoop replacement, const int* dtypes, InnerLoop* original)

# The loop for one dtype. It stays in the table for good, since another thread may be inside it at any time.
cdef struct Loop:
    PyObject* replacement
    PyUFuncObject* gufunc
    InnerLoop original
    Filter may_win
    Doubt is_in_doubt
    int dtype_id, reported_flags, step_count
    bint in_place  # The gufunc overwrites its first argument.
    bint is_complex_product
    int dtypes[MAX_OPERANDS]
    long long served, passed_on

cdef enum Outcome:
    DECLINED, DONE, NOT_FINITE

cdef Loop loops[TRAMPOLINE_COUNT]
cdef list replacements = []  # one for each loop
cdef Py_ssize_t SHORTEST_STRETCH = 4  # of finite matrices, that is worth a call of its own
cdef int USER_FLAGS = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW
cdef dict FORMS = {"": AS_GIVEN, "row": ROW, "column": COLUMN, "number": NUMBER}


cdef class Replacement:
    """`operands` lists, for each operand of the routine, the number of NumPy's argument and any form, as in "1column".

    `dtypes` has the letters of the dtypes to compute in. The options are copied from `options`, an address.
    """

    def __init__(
        self, str function, gufunc, str signature, str dtypes, HostRoutine routine, size_t options, str operands,
        bint reports_overflow=False,
    ):
        self.function, self.gufunc, self.signature, self.dtypes = function, gufunc, signature, dtypes
        self.routine, self.reported_flags = routine, FE_INVALID | FE_OVERFLOW if reports_overflow else 0
        memcpy(self.options, <void*>options, routine.options_size)
        for slot, operand in enumerate(operands.split()):
            self.arguments[slot], self.forms[slot] = int(operand[0]), FORMS[operand[1:]]


cdef inline bint describe_operand(
    Operand* operand, Loop* loop, int slot, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps
) noexcept:
    """Returns False if it has no elements."""
    cdef int argument = (<Replacement>loop.replacement).arguments[slot], ndim = lengths[0] > 1, at
    cdef Form form = (<Replacement>loop.replacement).forms[slot]
    cdef Layout* layout = &operand.layout
    cdef int first = loop.gufunc.core_offsets[argument]
    layout.data, layout.shape[0], layout.strides[0] = args[argument], lengths[0], steps[argument]
    for at in range(ndim, 3):
        layout.shape[at], layout.strides[at] = 1, 0
    ndim += form in (ROW, NUMBER)
    for at in range(first, first + loop.gufunc.core_num_dims[argument]):
        layout.shape[ndim] = lengths[1 + loop.gufunc.core_dim_ixs[at]]
        layout.strides[ndim] = steps[loop.gufunc.nargs + at]
        ndim += 1
    layout.ndim = ndim + (form in (COLUMN, NUMBER))
    return layout.shape[0] and layout.shape[1] and layout.shape[2]


cdef void multiply_and_scan(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    """BLAS turns a complex infinity into NaN, with a warning. We would not, and no flag would show it."""
    job.kernels.matmul(job, stacks, count, workspace)
    job.kernels.scan(job, &stacks[2], count, NULL)


cdef void multiply_shared_and_scan(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    job.kernels.matmul_shared(job, stacks, count, workspace)
    job.kernels.scan(job, &stacks[2], count, NULL)


cdef inline bint is_wide(Batch* batch) noexcept:
    """Whether BLAS is as fast at this complex product, given our scan. Found by measuring."""
    cdef Stack* product = &batch.operands[2].stack
    return min(product.rows, product.columns) > 4 * batch.job.kernels.width


cdef Outcome outcome_of(Job* job, int** info) noexcept nogil:
    """DONE means that the results are there, but for any matrices that have a code in `info`."""
    info[0] = job.info
    if job.saw_nonfinite:
        return NOT_FINITE
    return DONE if job.info or not (job.saw_failure or job.saw_warning) else DECLINED


cdef int run_routine(LoopCall* given, Call* call, int** info) except -1:
    cdef Loop* loop = <Loop*>given.loop
    cdef Replacement replacement = <Replacement>loop.replacement
    cdef Batch batch
    begin_batch(&batch, replacement.routine, call)
    plan_batch(&batch, replacement.routine)
    # NumPy has its own LAPACK, and two sets of BLAS threads would fight for the cores.
    if batch.plan.uses_lapack or loop.is_complex_product and is_wide(&batch):
        remember_refusal(given)
        return DECLINED
    if loop.is_complex_product:
        is_shared = batch.plan.kernel == batch.job.kernels.matmul_shared
        batch.plan.kernel = &multiply_shared_and_scan if is_shared else &multiply_and_scan
    batch.interruptible = False  # An inner loop cannot raise.
    try:
        run_plan(&batch)
    finally:
        outcome = outcome_of(&batch.job, info)
    if outcome == DONE and not loop.in_place:
        remember_run(given, &batch, replacement.arguments)
    return outcome


cdef Outcome plan_and_run(LoopCall* given, int** info) noexcept with gil:
    cdef Loop* loop = <Loop*>given.loop
    cdef Replacement replacement = <Replacement>loop.replacement
    cdef HostRoutine routine = replacement.routine
    cdef Operand operands[MAX_OPERANDS]
    cdef Py_ssize_t dims[MAX_OPERANDS][6]
    cdef Operand* operand
    cdef Call call
    cdef int slot
    begin(&call, routine.name)
    call.options, call.dtype_id = replacement.options, loop.dtype_id
    for slot in range(routine.signature.count):
        operand = &operands[slot]
        operand.dtype_id, operand.allocation = loop.dtypes[replacement.arguments[slot]], NULL
        operand.mode = READS if slot < routine.signature.inputs else WRITES | FRESH
        operand.layout.shape, operand.layout.strides = &dims[slot][0], &dims[slot][3]
        operand.layout.itemsize = dtype_table[operand.dtype_id].itemsize
        if not describe_operand(operand, loop, slot, given.args, given.lengths, given.steps):
            return DECLINED
    if loop.in_place:
        operands[1].mode = WRITES  # For an output that is not fresh, the input is scanned before any of it is lost.
    call.operands, call.count = operands, routine.signature.count
    try:
        return <Outcome>run_routine(given, &call, info)
    except MemoryError:
        return DECLINED
    finally:
        call.operands, call.count = call.storage, 0
        end(&call)


cdef inline bint overwrites_an_input(LoopCall* call) noexcept nogil:
    """NumPy's loop could not start again from an input that we have overwritten."""
    cdef PyUFuncObject* gufunc = (<Loop*>call.loop).gufunc
    cdef int source, target
    for source in range(gufunc.nin):
        for target in range(gufunc.nin, gufunc.nargs):
            if call.args[source] == call.args[target]:
                return True
    return False


cdef void run_original(LoopCall* call, Py_ssize_t first, Py_ssize_t count, void* data) noexcept nogil:
    cdef char* args[MAX_OPERANDS]
    cdef Py_ssize_t lengths[MAX_OPERANDS]
    if count:
        select_matrices(call, first, count, args, lengths)
        (<Loop*>call.loop).original(args, lengths, call.steps, data)


cdef LoopCall select_matrices(
    LoopCall* call, Py_ssize_t first, Py_ssize_t count, char** args, Py_ssize_t* lengths
) noexcept nogil:
    """A part of the call, which is described in `args` and `lengths`."""
    cdef int argument
    memcpy(lengths, call.lengths, call.length_count * sizeof(Py_ssize_t))
    lengths[0] = count
    for argument in range((<Loop*>call.loop).gufunc.nargs):
        args[argument] = call.args[argument] + first * call.steps[argument]
    return LoopCall(call.loop, args, lengths, call.steps, call.length_count, call.step_count)


cdef Outcome mark_doubts(LoopCall* call, int** info) noexcept nogil:
    cdef Loop* loop = <Loop*>call.loop
    cdef Py_ssize_t count = call.lengths[0], matrix
    for matrix in range(count):
        if loop.is_in_doubt(call, matrix, loop.dtype_id):
            if info[0] == NULL and count > 1:
                info[0] = <int*>calloc(count, sizeof(int))
            if info[0] == NULL:
                return DECLINED
            info[0][matrix] = 1
    return DONE


cdef Outcome attempt(LoopCall* call, void* data) noexcept nogil:
    """Unless it is DONE, the call has left no trace but in its outputs."""
    cdef Loop* loop = <Loop*>call.loop
    cdef Job job
    cdef int* info = NULL
    cdef Py_ssize_t matrix
    if (loop.may_win and not loop.may_win(call.lengths)) or overwrites_an_input(call):
        return DECLINED
    cdef int before = fetestexcept(USER_FLAGS)
    cdef Precedent precedent = replay(call, &job)
    if precedent == LEFT_TO_NUMPY:
        return DECLINED
    cdef Outcome outcome = outcome_of(&job, &info) if precedent == REPLAYED else plan_and_run(call, &info)
    cdef int added = fetestexcept(USER_FLAGS) & ~before
    # Unused lanes raise flags too. So if ours would be seen, NumPy's loop finds out which are real.
    if outcome == DONE and added & loop.reported_flags:
        outcome = DECLINED
    if outcome == DONE and loop.reported_flags:
        before |= added & FE_UNDERFLOW
    if outcome == DONE and loop.is_in_doubt:
        outcome = mark_doubts(call, &info)
        added = fetestexcept(USER_FLAGS)
    if added & ~before:
        feclearexcept(added & ~before)
    for matrix in range(call.lengths[0] if info and outcome == DONE else 0):
        if info[matrix]:
            run_original(call, matrix, 1, data)
    free(info)
    return outcome


cdef bint has_finite_inputs(LoopCall* call, Py_ssize_t matrix) noexcept nogil:
    """For a routine of `numpy.linalg`, whose inputs are all in double precision."""
    cdef Loop* loop = <Loop*>call.loop
    cdef Py_ssize_t shape[2]
    cdef Py_ssize_t strides[2]
    cdef Py_ssize_t i, j
    cdef int argument, axis, at, last = loop.dtype_id == cnp.NPY_CDOUBLE
    cdef double* element
    for argument in range(loop.gufunc.nin):
        shape[0], shape[1], strides[0], strides[1] = 1, 1, 0, 0
        for axis in range(loop.gufunc.core_num_dims[argument]):
            at = loop.gufunc.core_offsets[argument] + axis
            shape[axis] = call.lengths[1 + loop.gufunc.core_dim_ixs[at]]
            strides[axis] = call.steps[loop.gufunc.nargs + at]
        start = call.args[argument] + matrix * call.steps[argument]
        for i in range(shape[0]):
            for j in range(shape[1]):
                element = <double*>(start + i * strides[0] + j * strides[1])
                if not (isfinite(element[0]) and isfinite(element[last])):
                    return False
    return True


cdef bint serve_around_gaps(LoopCall* call, void* data) noexcept with gil:
    """Missing data is common, so only the matrices that hold it go to NumPy. Returns whether we did any other.

    The GIL is taken once here, and not again for each stretch.
    """
    cdef char* args[MAX_OPERANDS]
    cdef Py_ssize_t lengths[MAX_OPERANDS]
    cdef Py_ssize_t count = call.lengths[0], served = 0, start = 0, stop
    cdef LoopCall stretch
    cdef bint did_any = False
    while start < count:
        stop = start
        while stop < count and has_finite_inputs(call, stop):
            stop += 1
        stretch = select_matrices(call, start, stop - start, args, lengths)
        if stop - start >= SHORTEST_STRETCH and attempt(&stretch, data) == DONE:
            run_original(call, served, start - served, data)
            served, did_any = stop, True
        start = stop + 1
    run_original(call, served, count - served, data)
    return did_any


cdef void serve(int number, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Loop* loop = &loops[number]
    cdef LoopCall call = LoopCall(loop, args, lengths, steps, 1 + loop.gufunc.core_num_dim_ix, loop.step_count)
    cdef Outcome outcome = attempt(&call, data) if lengths[0] else DECLINED
    if outcome == NOT_FINITE and lengths[0] > SHORTEST_STRETCH and not loop.is_complex_product:
        outcome = DONE if serve_around_gaps(&call, data) else DECLINED
    elif outcome != DONE:
        loop.original(args, lengths, steps, data)
    count_one(&loop.served if outcome == DONE else &loop.passed_on, 1)


trampoline_target = serve


def register(Replacement replacement):
    """Adds its loops to the table. If the gufunc is not as we expect it, returns what differs."""
    gufunc = replacement.gufunc
    if not isinstance(gufunc, np.ufunc) or (gufunc.signature or "").replace(" ", "") != replacement.signature:
        return f"no gufunc with the signature {replacement.signature}"
    cdef Loop* loop
    cdef int slot
    found = {types[0]: types.replace("->", "") for types in gufunc.types}
    if not set(replacement.dtypes) <= found.keys():
        return f"no loop for one of the dtypes {replacement.dtypes}"
    for letter in replacement.dtypes:
        if len(replacements) == TRAMPOLINE_COUNT:
            raise RuntimeError("trampolines.h has too few trampolines")
        loop = &loops[len(replacements)]
        loop.replacement, loop.gufunc = <PyObject*>replacement, <PyUFuncObject*>gufunc
        loop.may_win, loop.reported_flags = replacement.may_win, replacement.reported_flags
        loop.dtype_id, loop.is_in_doubt = np.dtype(letter).num, replacement.is_in_doubt
        loop.in_place = replacement.arguments[1] == replacement.arguments[0]
        loop.is_complex_product = letter in "FD" and replacement.routine.name == "matmul"
        loop.step_count = gufunc.nargs + sum([loop.gufunc.core_num_dims[slot] for slot in range(gufunc.nargs)])
        for slot, each in enumerate(found[letter]):
            loop.dtypes[slot] = np.dtype(each).num
        replacements.append(replacement)
    return None


def install():
    cdef int number
    for number in range(len(replacements)):
        loop = &loops[number]
        # Another thread may enter the new loop at once, so it has to know the original by then.
        loop.original = current_loop(loop)
        PyUFunc_ReplaceLoopBySignature(loop.gufunc, trampolines[number], loop.dtypes, NULL)


def uninstall():
    cdef int number
    for number in range(len(replacements)):
        PyUFunc_ReplaceLoopBySignature(loops[number].gufunc, loops[number].original, loops[number].dtypes, NULL)


cdef InnerLoop current_loop(Loop* loop) noexcept:
    cdef int row = 0
    while loop.gufunc.types[row * loop.gufunc.nargs] != loop.dtype_id:
        row += 1
    return loop.gufunc.functions[row]


def counts():
    """For each loop: the function's name, the calls served and the calls passed on."""
    return [(each.function, loops[number].served, loops[number].passed_on) for number, each in enumerate(replacements)]

"""Replaces the inner loops of NumPy's generalized ufuncs with our routines.

Whatever is unusual goes to NumPy's own loop: sizes that we would hand to LAPACK anyway, input that is not finite, and
each matrix that fails or is ill-conditioned. So errors, warnings and NaN stay NumPy's.
"""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdlib cimport free
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport dtype_table
from allocdom._core.array.layout cimport Layout
from allocdom._core.dispatch.call cimport FRESH, READS, WRITES, Operand, begin, end
from allocdom._cpu.batch cimport Batch
from allocdom._cpu.host_routine cimport begin_batch, plan_batch, run_plan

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
        int nargs, core_num_dim_ix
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
    int dtype_id, reported_flags
    int dtypes[MAX_OPERANDS]
    long long served, passed_on

cdef Loop loops[TRAMPOLINE_COUNT]
cdef list replacements = []  # one for each loop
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

    cdef int prepare(self, Call* call, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps) except -1:
        """Completes the call from any other arguments. Returns whether we take it."""
        return True


cdef inline bint describe_operand(
    Operand* operand, Loop* loop, int slot, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps
) noexcept:
    """Returns False if it has no elements. One matrix gets no batch axis, so that it can take the short path."""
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


cdef bint run_routine(HostRoutine routine, Call* call, int** info) except -1:
    """Returns whether the results are there, but for any matrices that have a code in `info`."""
    cdef Batch batch
    if routine.run_small(call):
        return True
    begin_batch(&batch, routine, call)
    plan_batch(&batch, routine)
    if batch.plan.uses_lapack:  # NumPy has its own, and two sets of BLAS threads would fight for the cores.
        return False
    batch.interruptible = False  # An inner loop cannot raise.
    try:
        run_plan(&batch)
    finally:
        info[0] = batch.job.info
    return not batch.job.saw_nonfinite and (info[0] != NULL or not (batch.job.saw_failure or batch.job.saw_warning))


cdef bint attempt(
    Loop* loop, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, int** info
) noexcept with gil:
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
        if not describe_operand(operand, loop, slot, args, lengths, steps):
            return False
        # NumPy's loop could not start again from an input that we have overwritten.
        if slot and replacement.arguments[slot] == replacement.arguments[0]:
            operand.mode = WRITES  # The gufunc works in place. For such an output, the input is scanned first.
        elif slot and operand.mode & WRITES and operand.layout.data == operands[0].layout.data:
            return False
    call.operands, call.count = operands, routine.signature.count
    try:
        return replacement.prepare(&call, args, lengths, steps) and run_routine(routine, &call, info)
    except MemoryError:
        return False
    finally:
        call.operands, call.count = call.storage, 0
        end(&call)


cdef void redo_matrices(
    Loop* loop, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data, int* info
) noexcept nogil:
    cdef char* one[MAX_OPERANDS]
    cdef Py_ssize_t shape[MAX_OPERANDS]
    cdef Py_ssize_t matrix
    cdef int i
    memcpy(shape, lengths, (1 + loop.gufunc.core_num_dim_ix) * sizeof(Py_ssize_t))
    shape[0] = 1
    for matrix in range(lengths[0]):
        if info[matrix]:
            for i in range(loop.gufunc.nargs):
                one[i] = args[i] + matrix * steps[i]
            loop.original(one, shape, steps, data)


cdef inline void restore_flags(int before) noexcept nogil:
    cdef int added = fetestexcept(USER_FLAGS) & ~before
    if added:
        feclearexcept(added)


cdef void serve(int number, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data) noexcept nogil:
    cdef Loop* loop = &loops[number]
    cdef int* info = NULL
    cdef int before, reported = loop.reported_flags
    cdef bint done = False
    if lengths[0] and (loop.may_win == NULL or loop.may_win(lengths)):
        # Unused lanes raise flags too. So if ours would be seen, NumPy's loop finds out which are real.
        before = fetestexcept(USER_FLAGS)
        done = attempt(loop, args, lengths, steps, &info) and not fetestexcept(reported & ~before)
        restore_flags(before | (FE_UNDERFLOW if done and reported else 0))
    if not done:
        loop.original(args, lengths, steps, data)
    elif info:
        redo_matrices(loop, args, lengths, steps, data, info)
    free(info)
    count_one(&loop.served if done else &loop.passed_on, 1)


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
        loop.dtype_id = np.dtype(letter).num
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

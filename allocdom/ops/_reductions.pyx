"""Reductions along one axis or all, with NumPy's inner loops called from the gate.

The elements are combined in the order that NumPy takes, so the results are its own to the last bit.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdlib cimport labs
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport Element, descr_of
from allocdom._core.array.layout cimport Dims, Layout, element_count, is_packed, read_plain_int
from allocdom._core.array.strided_loop cimport (
    FEW_ELEMENTS, Line, StridedLoop, plan_loop, report_exceptions, run_small_loop, run_strided_loop,
)
from allocdom._core.dispatch.call cimport READS, Call, add_operand, hand_over
from allocdom._core.dispatch.gate cimport add_result, perform
from allocdom._core.numpy.results cimport marked_as_scalar
from allocdom._core.ownership.view cimport layout_of
from allocdom.ops._loops cimport Loop, find_loop

cnp.import_array()

cdef enum:
    RUNS_AT_ONCE = 512  # so that their results stay in the first cache

cdef Element ZERO
cdef object ADD = np.add

# Each result comes from one run of elements.
cdef struct Runs:
    Line combine
    void* context
    Py_ssize_t length, step, itemsize
    bint starts_at_zero  # or at its first element
    bint one_by_one      # NumPy adds a long, innermost run in pairs, and all others in sequence.
    int exceptions       # of floating point
    Layout starts        # of the runs, in the result's shape
    Dims dims


cdef inline void combine(
    Runs* runs, char* results, Py_ssize_t result_step, char* values, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    cdef char* data[3]
    cdef Py_ssize_t steps[3]
    data[0], data[1], data[2] = results, values, results
    steps[0], steps[1], steps[2] = result_step, step, result_step
    runs.combine(data, &count, steps, runs.context)


cdef inline void start_results(Runs* runs, char** data, Py_ssize_t* steps, Py_ssize_t count) noexcept nogil:
    cdef char* first = <char*>&ZERO if runs.starts_at_zero else data[0]
    cdef Py_ssize_t i, step = 0 if runs.starts_at_zero else steps[0]
    if runs.itemsize == 8:  # With a constant size, no call is made.
        for i in range(count):
            memcpy(data[1] + i * steps[1], first + i * step, 8)
    else:
        for i in range(count):
            memcpy(data[1] + i * steps[1], first + i * step, runs.itemsize)


cdef void reduce_runs(char** data, Py_ssize_t* count, Py_ssize_t* steps, void* context) noexcept nogil:
    cdef Runs* runs = <Runs*>context
    cdef Py_ssize_t left = count[0], taken, i
    while left:
        taken = min(left, <Py_ssize_t>RUNS_AT_ONCE)
        start_results(runs, data, steps, taken)
        if runs.one_by_one:
            for i in range(taken):
                combine(runs, data[1] + i * steps[1], 0, data[0] + i * steps[0], runs.step, runs.length)
        else:
            for i in range(not runs.starts_at_zero, runs.length):
                combine(runs, data[1], steps[1], data[0] + i * runs.step, steps[0], taken)
        data[0] += taken * steps[0]
        data[1] += taken * steps[1]
        left -= taken


cdef bint find_runs(Runs* runs, Layout* a, object axis, bint keepdims, bint is_complex) noexcept:
    """False for the layouts and axes that are left to NumPy."""
    cdef Py_ssize_t along = 0
    cdef int each
    cdef Layout* starts = &runs.starts
    if axis is None and a.ndim != 1:
        if not (is_packed(a, False) or is_packed(a, True)):
            return False
        runs.length, runs.step = element_count(a), a.itemsize
    elif axis is None or read_plain_int(axis, &along) and -a.ndim <= along < a.ndim:
        along = along + a.ndim if along < 0 else along
        runs.length, runs.step = a.shape[along], a.strides[along]
    else:
        return False
    starts[0] = Layout(a.data, &runs.dims.shape[0], &runs.dims.strides[0], 0, a.itemsize)
    runs.one_by_one = True
    for each in range(a.ndim):
        if a.shape[each] == 0 or a.shape[each] > 1 and a.strides[each] == 0:
            return False
        if axis is not None and each != along:
            starts.shape[starts.ndim], starts.strides[starts.ndim] = a.shape[each], a.strides[each]
            starts.ndim += 1
            runs.one_by_one &= a.shape[each] == 1 or labs(a.strides[each]) > labs(runs.step)
        elif keepdims:
            starts.shape[starts.ndim], starts.strides[starts.ndim] = 1, 0
            starts.ndim += 1
    # Short runs are added in sequence either way, and many at a time is much faster.
    runs.one_by_one &= runs.length >= (4 if is_complex else 8) or element_count(starts) < runs.length
    return True


cdef inline void plan_call(Call* call, StridedLoop* loop) noexcept:
    cdef Layout* layouts[2]
    layouts[0], layouts[1] = &(<Runs*>call.options).starts, &call.operands[1].layout
    plan_loop(loop, layouts, 2)
    loop.line, loop.context, loop.computes = reduce_runs, call.options, True


@cython.final
cdef class Reduction(Operation):
    """For the dtypes that the ufunc keeps. It must be `add`, or give the same if it sees an element twice."""

    def __init__(self, str name, ufunc, str dtype_codes):
        Operation.__init__(self, name, host_only=True)
        self.ufunc, self.dtype_codes, self.loops = ufunc, dtype_codes, {}

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        add_operand(call, a, "a", READS)
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef Layout* starts = &(<Runs*>call.options).starts
        add_result(call, call.operands[0].dtype_id, starts.shape, starts.ndim, False, None)
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        cdef StridedLoop loop
        if element_count(&call.operands[0].layout) > FEW_ELEMENTS:
            return False
        plan_call(call, &loop)
        run_small_loop(&loop)
        (<Runs*>call.options).exceptions = loop.exceptions
        return True

    cdef int run(self, Call* call) except -1:
        cdef Runs* runs = <Runs*>call.options
        cdef StridedLoop loop
        plan_call(call, &loop)
        run_strided_loop(&loop, 0.02 * runs.itemsize * runs.length)
        runs.exceptions = loop.exceptions
        return 0

    cdef object results(self, Call* call):
        if (<Runs*>call.options).exceptions and (<Runs*>call.options).starts_at_zero:
            report_exceptions("reduce", (<Runs*>call.options).exceptions)
        return marked_as_scalar(hand_over(&call.operands[1]))

    cdef object apply(self, View a, object axis, bint keepdims):
        """NotImplemented if it is left to NumPy."""
        cdef Layout layout = layout_of(a)
        cdef Runs runs
        loop = self.loops.get(a.dtype_id, self)
        if loop is self:
            is_kept = descr_of(a.dtype_id).char in self.dtype_codes
            loop = self.loops[a.dtype_id] = find_loop(self.ufunc, [a.dtype_id] * 2) if is_kept else None
        if loop is None or not find_runs(&runs, &layout, axis, keepdims, descr_of(a.dtype_id).kind == b"c"):
            return NotImplemented
        runs.combine, runs.context = (<Loop>loop).line, (<Loop>loop).context
        runs.itemsize, runs.starts_at_zero, runs.exceptions = layout.itemsize, self.ufunc is ADD, 0
        return perform(self, a, None, None, &runs, None, None, None, False)

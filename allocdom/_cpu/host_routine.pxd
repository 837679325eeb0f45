from cpython.object cimport PyObject

from allocdom._core.base.threads cimport ONE_THREAD
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.routine cimport Routine
from allocdom._core.dispatch.signature cimport reals_in
from allocdom._cpu.batch cimport Batch, Plan
from allocdom._cpu.kernels cimport KERNEL_BYTES, MOST_GROUPS, Job, Kernel, LanePlan, Stack
from allocdom._cpu.variants cimport KernelModule


cdef class HostRoutine(Routine):
    cdef readonly object warning
    cdef object when_empty

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept


# The steps of `run`, for callers that deal with failures themselves.
cdef int begin_batch(Batch* batch, HostRoutine routine, Call* call) except -1
cdef int plan_batch(Batch* batch, HostRoutine routine) except -1
cdef int run_plan(Batch* batch) except -1


cdef inline Py_ssize_t vectors_in_group(Job* job, Stack* stacks, Py_ssize_t scratch, bint in_place) noexcept:
    cdef Py_ssize_t vectors = scratch
    cdef int slot, reals
    for slot in range(job.signature.count):
        if not (in_place and slot == job.signature.inputs):
            reals = reals_in(&job.signature.cores[slot], job.reals_per_element)
            vectors += stacks[slot].rows * stacks[slot].columns * reals
            # The driver pads some lines.
            vectors += max(stacks[slot].rows, stacks[slot].columns) * reals if vectors > 256 else 0
    return vectors


cdef inline bint plan_lanes(
    Plan* plan, Job* job, Stack* stacks, KernelModule algorithm, Py_ssize_t scratch, bint in_place
) noexcept:
    """Chooses an algorithm that needs `scratch` vectors for each group, unless the workspace is too small for it."""
    cdef Py_ssize_t vectors = vectors_in_group(job, stacks, scratch, in_place)
    if 64 * (vectors + 128) > KERNEL_BYTES:
        return False
    # Several groups at once let one's divisions overlap another's, while they stay in the first cache.
    cdef int groups = MOST_GROUPS if vectors <= 64 else 3 if vectors <= 85 else 2 if vectors <= 128 else 1
    job.lanes = LanePlan(NULL, scratch, groups, in_place)
    plan.algorithm, plan.multiple, plan.twin_alike = <PyObject*>algorithm, job.kernels.width * groups, in_place
    return True


cdef inline void plan_lapack(Plan* plan, Kernel kernel, size_t room, bint blas_wants_the_cores) noexcept:
    """Chooses a kernel that calls BLAS or LAPACK, and needs `room` bytes for one matrix at a time."""
    plan.kernel, plan.room, plan.uses_lapack = kernel, room, True
    plan.nanoseconds += 100
    if blas_wants_the_cores:
        plan.multiple = ONE_THREAD

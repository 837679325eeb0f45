"""Runs an admitted solve on the kernel that suits it."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Layout, element_count, may_share
from allocdom._core.base.system cimport cache_aligned
from allocdom._core.dispatch.call cimport FRESH, WRITES, Operand, Options, new_scratch
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport (
    BY_COLUMNS, COLUMN, EITHER, MATRIX, Batch, Core, Order, begin_batch, finish_batch, run_batch, scan_input, set_codes,
    set_input, set_output, stack_as_it_is, transpose_part,
)
from allocdom._cpu.kernels cimport (
    FACTORED, GENERAL, KERNEL_BYTES, POSITIVE, TRIANGULAR, Job, Kernels, Stack, beats_lapack, flip,
)
from allocdom._cpu.lapack.routines cimport load_lapack
from allocdom._cpu.lapack.solve cimport SPARE_PER_ROW, fits_workspace, inverts_in_place, lapack_solve
from allocdom._cpu.variants cimport real_kernels
from allocdom.linalg._rules cimport codes_array, square_size

from allocdom.linalg._failures import nonfinite_error, singular_error, warn_if_ill_conditioned

cnp.import_array()

# The largest order for each kernel, found by measuring.
cdef enum:
    SMALL_ORDER = 48
    SINGLE_LANES_UP_TO = 12


cdef inline bint is_small(Py_ssize_t n, Py_ssize_t columns) noexcept:
    return n <= SMALL_ORDER and columns <= 64 and n * n * columns <= SMALL_ORDER * SMALL_ORDER


cdef int prepare_lapack(Batch* batch, Operand* a, Py_ssize_t n) except -1:
    cdef Py_ssize_t shape[2]
    cdef Layout scratch
    load_lapack()
    batch.job.spare = NULL
    batch.job.keeps_matrix = not (a.mode & WRITES or inverts_in_place(&batch.job, n))
    if batch.job.method == TRIANGULAR or batch.job.method == FACTORED or fits_workspace(&batch.job, n):
        return 0
    shape[0], shape[1] = n, SPARE_PER_ROW
    new_scratch(batch.call, cnp.NPY_UBYTE, shape, 2, False, &scratch)
    batch.job.spare = scratch.data
    if batch.job.keeps_matrix:
        shape[1] = n
        new_scratch(batch.call, batch.dtype_id, shape, 2, False, &scratch)
        batch.job.factor = scratch.data
    return 0


cdef int solve_batch(Batch* batch, Operand* a, Operand* b, Operand* x, Core core, Layout* codes) except -1:
    cdef Py_ssize_t n = a.layout.shape[a.layout.ndim - 1]
    cdef Py_ssize_t columns = 1 if core == COLUMN else x.layout.shape[x.layout.ndim - 1]
    cdef int width = batch.job.kernels.width, reals = batch.job.reals_per_element
    cdef bint factors = batch.job.method == GENERAL or batch.job.method == POSITIVE, many = batch.count >= width // 2
    cdef bint triangles = not factors and reals == 1 and (
        (is_small(n, columns) and not many)
        or ((n > LANES_UP_TO or not many) and (
            16 * n + 128 <= KERNEL_BYTES if columns == 1 else beats_lapack(&batch.job, n)
        ))
    )
    cdef bint lanes = (
        not (triangles or a.mode & WRITES) and n <= (LANES_UP_TO if many else SINGLE_LANES_UP_TO)
        and (many or columns <= 2 * n) and 64 * reals * (n * (n + columns + 1) + 16) <= KERNEL_BYTES
    )
    cdef double nanoseconds = 5 + reals * reals * n * n * (8 + 2 * columns + n * factors) / (8.0 * width)
    cdef Order order = EITHER
    batch.for_blas = not (triangles or lanes)
    if batch.for_blas and batch.job.method == GENERAL and b:
        if columns == 1 or a.mode & WRITES or not beats_lapack(&batch.job, n):  # Then getrs may be called.
            order = BY_COLUMNS

    order = set_output(batch, 2, x, core, order, b if b else a)
    set_input(batch, 0, a, MATRIX, EITHER)
    if b:
        set_input(batch, 1, b, core, order if lanes else EITHER)
    else:
        batch.operands[1] = batch.operands[2]
    set_codes(batch, 3, codes)
    if batch.call.options.transposition:
        transpose_part(batch, 0)
    if batch.job.check_finite and not x.mode & FRESH:
        scan_input(batch, 0)
        scan_input(batch, 1 if b else 0)
        batch.job.check_finite = False
    if batch.job.saw_nonfinite:
        return 0
    if triangles:
        return run_batch(batch, batch.job.kernels.solve_triangles, nanoseconds, 1)
    if lanes:
        return run_batch(batch, batch.job.kernels.solve_lanes, nanoseconds, width)
    prepare_lapack(batch, a, n)
    # Our threads share the batch, unless there is one scratch matrix for all or BLAS wants the cores for itself.
    cdef bint shared = columns == 1 or beats_lapack(&batch.job, n)
    if factors:
        shared = batch.job.spare == NULL and (batch.job.method == GENERAL or n * reals <= 128)
    return run_batch(batch, lapack_solve, nanoseconds + 500, 1 if shared else batch.count)


cdef inline void describe_job(Job* job, Options* options) noexcept:
    job.method, job.inverts, job.check_finite = options.method, options.inverts, options.check_finite
    job.lower = options.lower != (options.transposition != 0)
    job.conjugate, job.unit_diagonal = options.transposition == 2, options.unit_diagonal


cdef bint shortcut(Call* call) noexcept:
    """One small real system takes less time than planning a batch. If anything is amiss, it is planned after all."""
    cdef Stack stacks[4]
    cdef Job job
    cdef int dtype_id = call.options.dtype_id, outcome
    cdef double workspace[32 * SMALL_ORDER + 8]
    cdef Kernels* kernels = real_kernels(dtype_id)
    if not (
        call.options.method <= FACTORED and call.operands[2].mode & FRESH and call.operands[0].layout.ndim == 2
        and kernels != NULL and stack_as_it_is(&stacks[0], &call.operands[0], dtype_id)
        and stack_as_it_is(&stacks[1], &call.operands[1], dtype_id)
        and stack_as_it_is(&stacks[2], &call.operands[2], dtype_id)
        and is_small(stacks[0].rows, stacks[1].columns)
    ):
        return False
    stacks[3] = Stack(&outcome, 1, 1, 1, 1, 0)
    if call.options.transposition:
        flip(&stacks[0])
    describe_job(&job, &call.options)
    job.reals_per_element, job.double_precision, job.saw_nonfinite, job.saw_failure = 1, dtype_id == cnp.NPY_DOUBLE, False, False
    kernels.solve_triangles(&job, stacks, 1, cache_aligned(workspace))
    return not (job.saw_nonfinite or job.saw_failure)


cdef int run_solve(Call* call) except -1:
    """The operands are the matrices, the right-hand sides unless it inverts, and the solutions."""
    cdef Operand* a = &call.operands[0]
    cdef Operand* b = NULL if call.count == 2 else &call.operands[1]
    cdef Operand* x = &call.operands[call.count - 1]
    cdef Core core = COLUMN if call.options.vector else MATRIX
    cdef int ndim = x.layout.ndim - (1 if core == COLUMN else 2), only_code
    cdef Layout codes = Layout(<char*>&only_code, NULL, NULL, 0, sizeof(int))
    cdef Batch batch
    if element_count(&x.layout) == 0:
        return 0
    square_size(call, a)
    if ndim:
        new_scratch(call, cnp.NPY_INT, x.layout.shape, ndim, False, &codes)
    begin_batch(&batch, call, x.layout.shape, ndim)
    describe_job(&batch.job, &call.options)
    solve_batch(&batch, a, b, x, core, &codes)
    if batch.job.saw_nonfinite:
        raise nonfinite_error(<str>call.name)
    if batch.job.saw_failure:
        raise singular_error(<str>call.name, np.maximum(codes_array(&codes), 0), batch.job.method == POSITIVE)
    if batch.job.saw_doubt:
        matrices = None if may_share(&a.layout, &x.layout) else array_over(&a.layout, a.dtype_id, False, None)
        triangle = None if batch.job.method == GENERAL else call.options.lower
        doubts = codes_array(&codes)
    finish_batch(&batch)
    if batch.job.saw_doubt:
        warn_if_ill_conditioned(<str>call.name, doubts, matrices, triangle, descr_of(batch.dtype_id))
    return 0

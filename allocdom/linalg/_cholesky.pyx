"""Cholesky factorization."""

cimport numpy as cnp

from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.base.system cimport cache_aligned
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, add_operand, begin, can_overwrite, configure, end, hand_over, new_scratch,
)
from allocdom._core.dispatch.gate cimport add_result, admit, result_or_out, run
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport (
    BY_COLUMNS, EITHER, MATRIX, Batch, Order, begin_batch, finish_batch, order_of, run_batch, scan_input, set_codes,
    set_input, set_output, stack_as_it_is,
)
from allocdom._cpu.kernels cimport Job, Kernels, Stack
from allocdom._cpu.lapack.cholesky cimport lapack_cholesky
from allocdom._cpu.lapack.routines cimport load_lapack
from allocdom._cpu.variants cimport real_kernels
from allocdom.linalg._rules cimport codes_array, lapack_dtype, square_size

from allocdom.linalg._failures import nonfinite_error, not_positive_definite

cnp.import_array()

cdef enum:
    TINY = 16

# The largest order for each kernel, found by measuring.
cdef Py_ssize_t LANES_UP_TO = 32
cdef Py_ssize_t[2] FULL_LANES_UP_TO = [56, 68]  # real, complex
cdef Py_ssize_t BLOCKED_UP_TO = 336
cdef Py_ssize_t[2] COMPLEX_BLOCKED_UP_TO = [248, 176]  # single, double: what the workspace holds


cdef int factor_batch(Batch* batch, Operand* a, Operand* factor, Layout* codes) except -1:
    cdef Py_ssize_t n = a.layout.shape[a.layout.ndim - 1]
    cdef int width = batch.job.kernels.width, reals = batch.job.reals_per_element
    cdef double nanoseconds = 4 + reals * reals * n * n * (n + 100.0) / (32 * width)
    cdef Py_ssize_t lanes_up_to = FULL_LANES_UP_TO[reals - 1] if batch.count >= 4 * width else LANES_UP_TO
    cdef bint lanes = n <= lanes_up_to and batch.count >= width // 2
    batch.for_blas = n > (BLOCKED_UP_TO if reals == 1 else COMPLEX_BLOCKED_UP_TO[batch.job.double_precision])

    cdef Order order = set_output(batch, 1, factor, MATRIX, EITHER, a)
    set_input(batch, 0, a, MATRIX, order)
    set_codes(batch, 2, codes)
    if batch.job.check_finite and not factor.mode & FRESH:
        scan_input(batch, 0)
        batch.job.check_finite = False
    if batch.job.saw_nonfinite:
        return 0
    if lanes:
        return run_batch(batch, batch.job.kernels.cholesky_lanes, nanoseconds, width * (4 if n <= 8 else 1))
    if not batch.for_blas:
        return run_batch(batch, batch.job.kernels.cholesky_blocked, nanoseconds, 1)
    load_lapack()
    return run_batch(batch, lapack_cholesky, nanoseconds, batch.count)


cdef bint shortcut(Call* call) noexcept:
    """One small real matrix takes less time than planning a batch. If anything is amiss, it is planned after all."""
    cdef Stack stacks[3]
    cdef Job job
    cdef int dtype_id = call.options.dtype_id, outcome
    cdef double workspace[TINY * 3 * TINY + 8]
    cdef Kernels* kernels = real_kernels(dtype_id)
    if not (
        call.count == 2 and call.operands[1].mode & FRESH and call.operands[0].layout.ndim == 2
        and kernels != NULL and stack_as_it_is(&stacks[0], &call.operands[0], dtype_id)
        and stack_as_it_is(&stacks[1], &call.operands[1], dtype_id) and 1 < stacks[0].rows <= TINY
    ):
        return False
    stacks[2] = Stack(&outcome, 1, 1, 1, 1, 0)
    job.lower, job.check_finite = call.options.lower, call.options.check_finite
    job.reals_per_element, job.saw_nonfinite, job.saw_failure = 1, False, False
    kernels.cholesky_blocked(&job, stacks, 1, cache_aligned(workspace))
    return not (job.saw_nonfinite or job.saw_failure)


cdef int run_cholesky(Call* call) except -1:
    """The operands are the matrices, the factors and, for `cholesky_ex`, the codes."""
    cdef Operand* a = &call.operands[0]
    cdef Operand* factor = &call.operands[1]
    cdef Batch batch
    cdef int only_code
    cdef Layout codes = Layout(<char*>&only_code, NULL, NULL, 0, sizeof(int))
    square_size(call, a)
    if not call.options.raises:
        codes = call.operands[2].layout
    if element_count(&a.layout) == 0:
        array_over(&codes, cnp.NPY_INT, True, None).fill(0)
        return 0
    if call.options.raises and a.layout.ndim > 2:
        new_scratch(call, cnp.NPY_INT, a.layout.shape, a.layout.ndim - 2, False, &codes)

    begin_batch(&batch, call, a.layout.shape, a.layout.ndim - 2)
    batch.job.lower, batch.job.check_finite = call.options.lower, call.options.check_finite
    factor_batch(&batch, a, factor, &codes)
    if batch.job.saw_nonfinite:
        raise nonfinite_error(<str>call.name)
    finish_batch(&batch)
    if batch.job.saw_failure and call.options.raises:
        raise not_positive_definite(<str>call.name, codes_array(&codes))
    return 0


cdef object factorize(
    str name, a, bint lower, bint overwrite, bint check_finite, out, domain, stream, wait, bint raises
):
    cdef Call call
    cdef Operand* matrix
    cdef Operand* factor = NULL
    cdef Operand* info
    begin(&call, name)
    try:
        configure(&call, domain, stream, wait)
        matrix = add_operand(&call, a, "a", READS)
        call.options.dtype_id = lapack_dtype(matrix.dtype_id)
        if out is not None:
            factor = add_operand(&call, out, "out", WRITES)
        elif overwrite and matrix.dtype_id == call.options.dtype_id and matrix.layout.ndim > 1 and can_overwrite(
            &call, a
        ):
            factor = add_operand(&call, a, "a", WRITES)
        admit(&call)
        square_size(&call, matrix)
        factor = result_or_out(
            &call, factor, call.options.dtype_id, matrix.layout.shape, matrix.layout.ndim,
            matrix.layout.ndim == 2 and order_of(matrix, MATRIX) == BY_COLUMNS,
        )
        info = NULL if raises else add_result(
            &call, cnp.NPY_INT, matrix.layout.shape, matrix.layout.ndim - 2, False, None
        )
        call.options.lower, call.options.check_finite, call.options.raises = lower, check_finite, raises
        run(&call, run_cholesky, shortcut)
        return hand_over(factor) if raises else (hand_over(factor), hand_over(info))
    finally:
        end(&call)


def cholesky(a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The Cholesky factor of a Hermitian positive-definite matrix, or of each in a batch.

    Only the named triangle is used, and the other triangle of the result is zero. Raises
    NotPositiveDefiniteError, which names the matrices that failed.

    >>> linalg.cholesky(buf, lower=True)[:, 0].numpy()
    array([2., 1.])
    """
    return factorize("cholesky", a, lower, overwrite_a, check_finite, out, domain, stream, wait, True)


def cholesky_ex(
    a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False
):
    """Like `cholesky`, but returns `(factor, info)` when a matrix is not positive definite.

    `info` is int32 with the batch's shape: 0, or the order of the first leading minor that is not positive.
    The factor of a matrix that failed is all NaN.

    >>> linalg.cholesky_ex([np.eye(2), -np.eye(2)])[1].tolist()
    [0, 1]
    """
    return factorize("cholesky_ex", a, lower, overwrite_a, check_finite, out, domain, stream, wait, False)


def cho_factor(a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The pair `(cholesky(a, lower), lower)`, for `cho_solve` and `cho_logdet`.

    >>> factor, lower = linalg.cho_factor(buf)
    """
    return factorize("cho_factor", a, lower, overwrite_a, check_finite, out, domain, stream, wait, True), bool(lower)

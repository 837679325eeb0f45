"""Linear systems and inverses."""

import numpy as np

cimport numpy as cnp

from allocdom._compute.batch cimport (
    BY_COLUMNS, COLUMN, EITHER, MATRIX, Batch, Core, Order, begin_batch, finish_batch, is_lapack_code, order_of,
    run_batch, scan_input, set_codes, set_input, set_output, stack_as_it_is, transpose_part,
)
from allocdom._compute.kernels cimport (
    FACTORED, GENERAL, KERNEL_BYTES, POSITIVE, SPARE_PER_ROW, TRIANGULAR, Job, Kernels, Stack, flip,
)
from allocdom._compute.lapack cimport load_lapack
from allocdom._compute.lapack_solve cimport lapack_solve
from allocdom._compute.variants cimport real_kernels
from allocdom._core.call cimport (
    FRESH, READS, WRITES, Call, Operand, Options, add_operand, begin, can_overwrite, configure, end, hand_over,
    new_scratch,
)
from allocdom._core.dtypes cimport descr_of
from allocdom._core.gate cimport admit, result_or_out, run
from allocdom._core.layout cimport MAX_DIMS, Layout, as_tuple, element_count, is_packed, may_share
from allocdom._core.leases cimport leased_array, new_lease
from allocdom._core.view cimport array_over, is_buffer, layout_of
from allocdom.linalg._rules cimport batch_shape, codes_array, lapack_code, promoted_code, square_size

from allocdom.linalg._failures import nonfinite_error, singular_error, warn_if_ill_conditioned
from allocdom.linalg._scipy import through_scipy

cnp.import_array()

cdef enum:
    SMALL_ORDER = 48

# The largest order for each kernel, found by measuring.
cdef Py_ssize_t SINGLE_LANES_UP_TO = 12
cdef Py_ssize_t LANES_UP_TO = 64

cdef dict METHODS = {None: GENERAL, "gen": GENERAL, "general": GENERAL, "pos": POSITIVE, "positive definite": POSITIVE}
cdef object UNTRANSPOSED = 0
cdef dict TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2, "n": 0, "t": 1, "c": 2}


cdef inline bint is_small(Py_ssize_t n, Py_ssize_t columns) noexcept:
    return n <= SMALL_ORDER and columns <= 64 and n * n * columns <= SMALL_ORDER * SMALL_ORDER


cdef int prepare_lapack(Batch* batch, Operand* a, Py_ssize_t n) except -1:
    cdef Py_ssize_t shape[2]
    cdef Layout scratch
    load_lapack()
    batch.job.factor = NULL
    if batch.job.method == TRIANGULAR or batch.job.method == FACTORED:
        return 0
    shape[0], shape[1] = n, SPARE_PER_ROW
    new_scratch(batch.call, cnp.NPY_UBYTE, shape, 2, False, &scratch)
    batch.job.spare = scratch.data
    if not (a.mode & WRITES or (batch.job.inverts and batch.job.method == GENERAL)):
        shape[1] = n
        new_scratch(batch.call, batch.code, shape, 2, False, &scratch)
        batch.job.factor = scratch.data
    return 0


cdef int solve_batch(Batch* batch, Operand* a, Operand* b, Operand* x, Core core, Layout* codes) except -1:
    cdef Py_ssize_t n = a.layout.shape[a.layout.ndim - 1]
    cdef Py_ssize_t columns = 1 if core == COLUMN else x.layout.shape[x.layout.ndim - 1]
    cdef int width = batch.job.kernels.width, parts = batch.job.parts
    cdef bint factors = batch.job.method == GENERAL or batch.job.method == POSITIVE, many = batch.count >= width // 2
    cdef bint triangles = not factors and parts == 1 and (
        (is_small(n, columns) and not many)
        or (columns == 1 and (n > LANES_UP_TO or not many) and 16 * n + 128 <= KERNEL_BYTES)
    )
    cdef bint lanes = (
        not (triangles or a.mode & WRITES) and n <= (LANES_UP_TO if many else SINGLE_LANES_UP_TO)
        and (many or columns <= 2 * n) and 64 * parts * (n * (n + columns + 1) + 16) <= KERNEL_BYTES
    )
    cdef double nanoseconds = 5 + parts * parts * n * n * (8 + 2 * columns + n * factors) / (8.0 * width)
    cdef Order order = EITHER
    batch.for_blas = not (triangles or lanes)
    if batch.for_blas and batch.job.method == GENERAL and b:
        order = BY_COLUMNS

    order = set_output(batch, 2, x, core, order, b if b else a)
    set_input(batch, 0, a, MATRIX, EITHER)
    if b:
        set_input(batch, 1, b, core, order if lanes else EITHER)
    else:
        batch.parts[1] = batch.parts[2]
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
    return run_batch(batch, lapack_solve, nanoseconds + 500, batch.count if factors or columns > 1 else 1)


cdef inline void describe_job(Job* job, Options* options) noexcept:
    job.method, job.inverts, job.check_finite = options.method, options.inverts, options.check_finite
    job.lower = options.lower != (options.transposition != 0)
    job.conjugate, job.unit_diagonal = options.transposition == 2, options.unit_diagonal


cdef bint shortcut(Call* call) noexcept:
    """One small real system takes less time than planning a batch. If anything is amiss, it is planned after all."""
    cdef Stack stacks[4]
    cdef Job job
    cdef int code = call.options.code, outcome
    cdef double workspace[8 * SMALL_ORDER + 8]
    cdef Kernels* kernels = real_kernels(code)
    if not (
        call.options.method <= FACTORED and call.operands[2].mode & FRESH and call.operands[0].layout.ndim == 2
        and kernels != NULL and stack_as_it_is(&stacks[0], &call.operands[0], code)
        and stack_as_it_is(&stacks[1], &call.operands[1], code) and stack_as_it_is(&stacks[2], &call.operands[2], code)
        and is_small(stacks[0].rows, stacks[1].columns)
    ):
        return False
    stacks[3] = Stack(&outcome, 1, 1, 1, 1, 0)
    if call.options.transposition:
        flip(&stacks[0])
    describe_job(&job, &call.options)
    job.parts, job.double_precision, job.saw_nonfinite, job.saw_failure = 1, code == cnp.NPY_DOUBLE, False, False
    kernels.solve_triangles(&job, stacks, 1, <void*>(<size_t>&workspace[8] & ~<size_t>63))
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
        matrices = None if may_share(&a.layout, &x.layout) else array_over(&a.layout, a.code, False, None)
        triangle = None if batch.job.method == GENERAL else call.options.lower
        doubts = codes_array(&codes)
    finish_batch(&batch)
    if batch.job.saw_doubt:
        warn_if_ill_conditioned(<str>call.name, doubts, matrices, triangle, descr_of(batch.code))
    return 0


cdef int solution_shape(Call* call, Operand* a, Operand* b, Py_ssize_t* shape) except -1:
    cdef Py_ssize_t n = square_size(call, a)
    cdef int core = min(b.layout.ndim, 2), ndim = 0, axis
    if core == 0 or b.layout.shape[b.layout.ndim - core] != n:
        raise ValueError(
            f"{<str>call.name}: the shapes {as_tuple(a.layout.shape, a.layout.ndim)} and "
            f"{as_tuple(b.layout.shape, b.layout.ndim)} are incompatible. Pass a batch of vectors as b[..., None]."
        )
    if a.layout.ndim > 2 or b.layout.ndim > 2:
        ndim = batch_shape(call, &a.layout, 2, &b.layout, core, shape)
    for axis in range(core):
        shape[ndim + axis] = b.layout.shape[b.layout.ndim - core + axis]
    return ndim + core


cdef inline bint is_reusable(Call* call, Operand* operand, object value) noexcept:
    """As in SciPy, an input is overwritten only where LAPACK could work in it."""
    return (
        operand.code == call.options.code and 0 < operand.layout.ndim <= 2 and call.operands[0].layout.ndim == 2
        and is_packed(&operand.layout, True) and can_overwrite(call, value)
    )


cdef object solve_call(Call* call, a, b, bint overwrite_a, bint overwrite_b, out, domain, stream, wait):
    """For an inverse, `b` is `a`. The caller has begun the call and set its options."""
    cdef Operand* matrix
    cdef Operand* right
    cdef Operand* solution = NULL
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef int ndim
    try:
        configure(call, domain, stream, wait)
        right = matrix = add_operand(call, a, "a", READS)
        if call.options.inverts:
            overwrite_a, overwrite_b = False, overwrite_a
        else:
            right = add_operand(call, b, "b", READS)
        call.options.code = matrix.code
        if right.code != matrix.code or not is_lapack_code(matrix.code):
            call.options.code = promoted_code(lapack_code(matrix.code), lapack_code(right.code))
        if out is not None:
            solution = add_operand(call, out, "out", WRITES)
        elif overwrite_b and is_reusable(call, right, b):
            solution = add_operand(call, b, "b", WRITES)
        if (
            overwrite_a and right.layout.ndim <= 2 and is_reusable(call, matrix, a)
            and not may_share(&matrix.layout, &right.layout)
        ):
            matrix.mode |= WRITES
        admit(call)
        ndim = solution_shape(call, matrix, right, shape)
        call.options.vector = right.layout.ndim == 1
        solution = result_or_out(
            call, solution, call.options.code, shape, ndim,
            ndim == 2 and not call.options.vector and order_of(right, MATRIX) == BY_COLUMNS
        )
        run(call, run_solve, shortcut)
        return hand_over(solution)
    finally:
        end(call)


cdef inline void begin_solve(
    Call* call, str name, int method, bint lower, int transposition, bint check_finite
) noexcept:
    begin(call, name)
    call.options.method, call.options.lower, call.options.transposition = method, lower, transposition
    call.options.check_finite = check_finite
    call.options.unit_diagonal = call.options.inverts = False


def solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Solves `a @ x = b` for a triangular `a`, or with `trans` for its transpose ("T") or adjoint ("C").

    >>> linalg.solve_triangular(buf, [6, 3]).numpy()
    array([1., 1.])
    """
    cdef Call call
    cdef bint unit = unit_diagonal
    transposition = trans if trans is UNTRANSPOSED else TRANSPOSITIONS.get(trans)
    if transposition is None:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    begin_solve(&call, "solve_triangular", TRIANGULAR, lower, transposition, check_finite)
    call.options.unit_diagonal = unit
    return solve_call(&call, a, b, False, overwrite_b, out, domain, stream, wait)


def cho_solve(c_and_lower, b, overwrite_b=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """Solves `a @ x = b`, given the pair `(factor, lower)` that `cho_factor(a)` returns.

    >>> linalg.cho_solve(linalg.cho_factor(buf), [6, 5]).numpy()
    array([1., 1.])
    """
    cdef Call call
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes the pair (factor, lower) that cho_factor returns")
    c, lower = c_and_lower
    if type(lower) is not bool:  # SciPy's cho_factor gives one flag for each matrix.
        if np.any(lower) != np.all(lower) and np.size(lower):
            raise ValueError("the factors of a batch must be all lower or all upper")
        lower = np.any(lower)
    begin_solve(&call, "cho_solve", FACTORED, lower, 0, check_finite)
    return solve_call(&call, c, b, False, overwrite_b, out, domain, stream, wait)


cdef object choose_method(a, assume_a, stream):
    """Our method, or None for a structure that SciPy has a routine for."""
    shape = getattr(a, "shape", ()) if assume_a is None and stream is None else ()
    if len(shape) == 2 and shape[0] == shape[1] > LANES_UP_TO:
        # Like SciPy, we exploit structure that nobody named. Its corners tell whether a matrix may have any.
        last = shape[0] - 1
        if isinstance(a, cnp.ndarray) or (is_buffer(a) and not a.freed and a.kind != "device"):
            # Unguarded, so a race could cost time, but the gate still comes before any result.
            corners = leased_array(new_lease(a), False) if is_buffer(a) else a
            below, above = corners[last, 0], corners[0, last]
            if below == 0 or above == 0 or below == above or below == above.conjugate():
                return None
    return METHODS.get(assume_a)


cdef bint scales_by_one_number(a, b) except -1:
    """SciPy lets one number divide a right-hand side of any shape."""
    cdef Layout layout
    if is_buffer(a):
        layout = layout_of(a)
    size = element_count(&layout) if is_buffer(a) else a.size if isinstance(a, cnp.ndarray) else np.size(a)
    return size == 1 and np.shape(b)[max(np.ndim(b) - 2, 0):][:1] != (1,)


def solve(
    a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Solves `a @ x = b`, with partial pivoting or, for `assume_a="pos"`, by Cholesky from one triangle.

    Raises SingularMatrixError, which names the matrices, and warns of ill-conditioned ones.

    >>> linalg.solve(buf, [6, 5]).numpy()
    array([1., 1.])
    """
    cdef Call call
    method = choose_method(a, assume_a, stream)
    if method is None or (transposed and (np.iscomplexobj(a) or np.iscomplexobj(b))) or scales_by_one_number(a, b):
        return through_scipy("solve")(
            a, b, lower, overwrite_a, overwrite_b, check_finite, assume_a, transposed,
            out=out, domain=domain, stream=stream, wait=wait,
        )
    begin_solve(&call, "solve", method, lower, 1 if transposed else 0, check_finite)
    return solve_call(&call, a, b, overwrite_a, overwrite_b, out, domain, stream, wait)


def inv(
    a, overwrite_a=False, check_finite=True, *, assume_a=None, lower=False, out=None, domain=None, stream=None,
    wait=False
):
    """The inverse of a matrix, or of each in a batch. It fails and warns as `solve` does.

    >>> linalg.inv(buf)[0].numpy()
    array([ 0.375, -0.25 ])
    """
    cdef Call call
    method = choose_method(a, assume_a, stream)
    if method is None:
        return through_scipy("inv")(
            a, overwrite_a, check_finite, assume_a=assume_a, lower=lower,
            out=out, domain=domain, stream=stream, wait=wait,
        )
    begin_solve(&call, "inv", method, lower, 0, check_finite)
    call.options.inverts = True
    return solve_call(&call, a, a, overwrite_a, False, out, domain, stream, wait)

"""Linear systems and inverses."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.layout cimport MAX_DIMS, Layout, as_tuple, element_count, is_packed, may_share
from allocdom._core.dispatch.call cimport (
    READS, WRITES, Call, Operand, add_operand, begin, can_overwrite, configure, end, hand_over,
)
from allocdom._core.dispatch.gate cimport admit, result_or_out, run
from allocdom._core.ownership.leases cimport leased_array, new_lease
from allocdom._core.ownership.view cimport is_buffer, layout_of
from allocdom._cpu.batch cimport BY_COLUMNS, MATRIX, is_lapack_dtype, order_of
from allocdom._cpu.kernels cimport FACTORED, GENERAL, POSITIVE, TRIANGULAR
from allocdom.linalg._rules cimport batch_shape, lapack_dtype, promoted_dtype, square_size
from allocdom.linalg._solving cimport LANES_UP_TO, run_solve, shortcut

from allocdom.linalg._scipy import through_scipy

cnp.import_array()

cdef dict METHODS = {None: GENERAL, "gen": GENERAL, "general": GENERAL, "pos": POSITIVE, "positive definite": POSITIVE}
cdef object UNTRANSPOSED = 0
cdef dict TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2, "n": 0, "t": 1, "c": 2}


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
        operand.dtype_id == call.options.dtype_id and 0 < operand.layout.ndim <= 2 and call.operands[0].layout.ndim == 2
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
        call.options.dtype_id = matrix.dtype_id
        if right.dtype_id != matrix.dtype_id or not is_lapack_dtype(matrix.dtype_id):
            call.options.dtype_id = promoted_dtype(lapack_dtype(matrix.dtype_id), lapack_dtype(right.dtype_id))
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
            call, solution, call.options.dtype_id, shape, ndim,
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

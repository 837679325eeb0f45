"""Linear systems and inverses."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.routine cimport is_lapack_dtype
from allocdom._core.ownership.view cimport is_buffer, layout_of
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack, beats_lapack, substitution_beats_blas
from allocdom._cpu.lapack.lu cimport pivot_bytes
from allocdom._cpu.lapack.solve cimport lapack_solve, room_to_solve
from allocdom._cpu.lapack.substitution cimport lapack_substitute
from allocdom._cpu.options.solve cimport *  # no-cython-lint
from allocdom._cpu.variants cimport KernelModule

from allocdom.linalg._failures import bad_pivots, singular, singular_or_not_positive, warn_ill_conditioned

cnp.import_array()

cdef KernelModule LANES = KernelModule("lanes.solve")

# The largest order for each kernel, found by measuring.
cdef enum:
    LANES_UP_TO = 32
    SINGLE_LANES_UP_TO = 12
    SMALL_ORDER = 48

# What each `assume_a` means: the method, the structure, and the triangle unless `lower` names it.
cdef dict ASSUMPTIONS = {
    **dict.fromkeys([None, "general", "gen", "banded"], (GENERAL, FULL, None)),
    **dict.fromkeys(["positive definite", "pos"], (POSITIVE, HERMITIAN, None)),
    **dict.fromkeys(["symmetric", "sym"], (GENERAL, SYMMETRIC, None)),
    **dict.fromkeys(["hermitian", "her"], (GENERAL, HERMITIAN, None)),
    "diagonal": (GENERAL, DIAGONAL, None),
    "tridiagonal": (GENERAL, TRIDIAGONAL, None),
    "lower triangular": (TRIANGULAR, TRIANGLE, True),
    "upper triangular": (TRIANGULAR, TRIANGLE, False),
}
cdef dict TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2, "n": 0, "t": 1, "c": 2}
cdef object UNTRANSPOSED = 0


cdef inline bint suits_tiled_triangles(Job* job, Py_ssize_t n, Py_ssize_t columns, bint many) noexcept:
    if (many and n <= LANES_UP_TO) or (job.reals_per_element == 2 and (columns > 1 or n <= 4)):
        return False
    if n <= SMALL_ORDER and columns <= 64 and n * n * columns <= SMALL_ORDER * SMALL_ORDER:
        return True
    return substitution_beats_blas(job, n, columns)


cdef class Solver(HostRoutine):
    def __init__(self, name, signature, failure=singular):
        super().__init__(
            name, signature, sizeof(SolveOptions), failure=failure, warning=warn_ill_conditioned,
            shape_advice="Pass a batch of vectors as b[..., None].",
        )

    cdef int choose_dtype(self, Call* call) except -1:
        """Unlike its relatives, SciPy's `solve` takes even the shortest integers to double precision."""
        cdef int a = call.operands[0].dtype_id, b = call.operands[self.signature.inputs - 1].dtype_id
        if a == b and is_lapack_dtype(a):
            return a
        if self.name in ("solve", "solve_ex") and descr_of(a).kind in b"biu" and descr_of(b).kind in b"biu":
            return cnp.NPY_DOUBLE
        return HostRoutine.choose_dtype(self, call)

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef SolveOptions* options = solving(job)
        cdef Py_ssize_t n = stacks[0].rows, columns = stacks[job.signature.inputs].columns
        cdef int width = job.kernels.width, reals = job.reals_per_element
        cdef bint factors = options.method == GENERAL or options.structure != FULL, many = 2 * job.count >= width
        plan.nanoseconds = 5 + reals * reals * n * n * (8 + 2 * columns + n * factors) / 8.0 * job.kernels.lane_share
        if not factors and options.method != PIVOTED and suits_tiled_triangles(job, n, columns, many):
            plan.kernel = job.kernels.solve_triangles
            return
        if not job.overwrites_first and (n <= LANES_UP_TO if many else n <= SINGLE_LANES_UP_TO and columns <= 2 * n):
            if plan_lanes(plan, job, stacks, LANES, n * (1 + 2 * reals), not options.inverts):
                return
        if factors:
            plan_lapack(plan, lapack_solve, room_to_solve(job, stacks), not beats_lapack(job, n) or n * reals > 128)
        else:
            plan_lapack(plan, lapack_substitute, pivot_bytes(n), columns > 1 and not beats_lapack(job, n))

    cdef dict describe_options(self, Call* call):
        cdef SolveOptions* options = <SolveOptions*>call.options
        return {
            "method": ("triangular", "factored", "positive", "general", "pivoted")[options.method],
            "structure": ("full", "diagonal", "tridiagonal", "triangle", "symmetric", "hermitian")[options.structure],
            "transposition": options.transposed + options.conjugate,
            "lower": options.lower != options.transposed,
            "unit_diagonal": options.unit_diagonal,
            "check_finite": options.common.check_finite,
        }


cdef str SYSTEM = "a(n,n), b(n,k?) -> x(n,k?)", INVERSE = "a(n,n) -> x(n,n)", WITH_INFO = ", info():int32"
cdef Solver SOLVE_TRIANGULAR = Solver("solve_triangular", SYSTEM), CHO_SOLVE = Solver("cho_solve", SYSTEM)
cdef Solver LU_SOLVE = Solver("lu_solve", "lu(n,n), piv(n):int32, b(n,k?) -> x(n,k?)", bad_pivots)
cdef Solver SOLVE = Solver("solve", SYSTEM), SOLVE_POSITIVE = Solver("solve", SYSTEM, singular_or_not_positive)
cdef Solver INV = Solver("inv", INVERSE), INV_POSITIVE = Solver("inv", INVERSE, singular_or_not_positive)
cdef Solver SOLVE_EX = Solver("solve_ex", SYSTEM + WITH_INFO), INV_EX = Solver("inv_ex", INVERSE + WITH_INFO)


# Options are set field by field: copying a struct that was just filled in would stall the processor.
cdef inline int set_substitution(
    SolveOptions* options, Method method, bint lower, trans, bint overwrite_b, bint check_finite
) except -1:
    cdef int transposition = 0 if trans is UNTRANSPOSED else TRANSPOSITIONS.get(trans, -1)
    if transposition < 0:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    options.common.check_finite, options.common.overwrite_last = check_finite, overwrite_b
    options.method, options.structure = method, FULL
    options.transposed, options.conjugate = transposition > 0, transposition == 2
    options.lower = lower != options.transposed
    options.common.overwrite_first = options.unit_diagonal = options.inverts = options.checks_condition = False
    return 0


cdef inline int set_factoring(
    SolveOptions* options, assume_a, bint lower, bint transposed, bint overwrite_a, bint overwrite_b, bint check_finite
) except -1:
    set_substitution(options, GENERAL, False, UNTRANSPOSED, overwrite_b, check_finite)
    options.common.overwrite_first, options.transposed = overwrite_a, transposed
    if assume_a is not None:
        assumption = ASSUMPTIONS.get(assume_a.strip().lower() if isinstance(assume_a, str) else assume_a)
        if assumption is None:
            known = ", ".join([repr(name) for name in ASSUMPTIONS if name])
            raise ValueError(f"{assume_a} is not a recognized matrix structure. assume_a may be {known}.")
        options.method, options.structure, triangle = assumption
        options.lower = (lower if triangle is None else triangle) != transposed
    return 0


def solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Solves `a @ x = b` for a triangular `a`.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    b : (..., n, k) or (n,) array or buffer
    trans : {0, 1, 2, "N", "T", "C"}
        Solves with the matrix, its transpose or its adjoint.
    lower : bool
        Which triangle of `a` is used.
    unit_diagonal : bool
        Takes the diagonal to be ones.
    overwrite_b : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.

    Raises
    ------
    SingularMatrixError
        If a diagonal holds a zero. It names the matrices.
    ValueError
        If the shapes do not fit, or an input is not finite.

    Examples
    --------
    >>> linalg.solve_triangular(buf, [6, 3]).numpy()
    array([1., 1.])
    """
    cdef SolveOptions options
    set_substitution(&options, TRIANGULAR, lower, trans, overwrite_b, check_finite)
    options.unit_diagonal = unit_diagonal
    return perform(SOLVE_TRIANGULAR, a, b, None, &options, out, domain, stream, wait)


def cho_solve(c_and_lower, b, overwrite_b=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """Solves `a @ x = b`, given the Cholesky factor of `a`.

    Parameters
    ----------
    c_and_lower : tuple
        What `cho_factor(a)` returns.
    b : (..., n, k) or (n,) array or buffer
    overwrite_b : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.

    Raises
    ------
    SingularMatrixError
        If a diagonal holds a zero. It names the matrices.
    ValueError
        If the shapes do not fit, or an input is not finite.

    Examples
    --------
    >>> linalg.cho_solve(linalg.cho_factor(buf), [6, 5]).numpy()
    array([1., 1.])
    """
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes the pair (factor, lower) that cho_factor returns")
    c, lower = c_and_lower
    if type(lower) is not bool:  # SciPy's cho_factor gives one flag for each matrix.
        if np.any(lower) != np.all(lower) and np.size(lower):
            raise ValueError("the factors of a batch must be all lower or all upper")
        lower = np.any(lower)
    cdef SolveOptions options
    set_substitution(&options, FACTORED, lower, UNTRANSPOSED, overwrite_b, check_finite)
    return perform(CHO_SOLVE, c, b, None, &options, out, domain, stream, wait)


def lu_solve(
    lu_and_piv, b, trans=0, overwrite_b=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False
):
    """Solves `a @ x = b`, given the LU factors of `a`.

    Parameters
    ----------
    lu_and_piv : tuple
        What `lu_factor(a)` returns.
    b : (..., n, k) or (n,) array or buffer
    trans : {0, 1, 2, "N", "T", "C"}
        Solves with the matrix, its transpose or its adjoint.
    overwrite_b : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.

    Raises
    ------
    ValueError
        If the shapes do not fit, an input is not finite, or `lu_factor` could not have given these pivots.

    Examples
    --------
    >>> linalg.lu_solve(linalg.lu_factor(buf), [6, 5]).numpy()
    array([1., 1.])
    """
    if not isinstance(lu_and_piv, (tuple, list)) or len(lu_and_piv) != 2:
        raise TypeError("lu_solve takes the pair (lu, piv) that lu_factor returns")
    lu, piv = lu_and_piv
    cdef SolveOptions options
    set_substitution(&options, PIVOTED, False, trans, overwrite_b, check_finite)
    return perform(LU_SOLVE, lu, piv, b, &options, out, domain, stream, wait)


cdef bint scales_by_one_number(a, b) except -1:
    """SciPy lets one number divide a right-hand side of any shape."""
    cdef Layout layout
    if is_buffer(a):
        layout = layout_of(a)
    size = element_count(&layout) if is_buffer(a) else a.size if isinstance(a, cnp.ndarray) else np.size(a)
    return size == 1 and np.shape(b)[max(np.ndim(b) - 2, 0):][:1] != (1,)


cdef object solve_system(Solver routine, a, b, SolveOptions* options, out, domain, stream, wait):
    if options.transposed and (np.iscomplexobj(a) or np.iscomplexobj(b)):
        raise NotImplementedError(
            "scipy.linalg.solve can currently transpose only real systems, and so can we. Pass a.mT or a.conj().mT."
        )
    if routine is SOLVE_EX or not scales_by_one_number(a, b):
        return perform(routine, a, b, None, options, out, domain, stream, wait)
    a, b = [each if is_buffer(each) else np.asarray(each) for each in (a, b)]
    options.common.overwrite_first = options.common.overwrite_last = False
    target = None if out is None else out[..., None, None]
    x = perform(routine, a.reshape(1, 1), b[..., None, None], None, options, target, domain, stream, wait)
    return x[..., 0, 0] if out is None else out


def solve(
    a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Solves `a @ x = b` for one matrix or each in a batch.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    b : (..., n, k) or (n,) array or buffer
    lower : bool
        Which triangle is read for "sym", "her" and "pos".
    overwrite_a, overwrite_b : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    assume_a : str, optional
        A structure, of which only the elements are read: "diagonal", "tridiagonal", "banded", "upper triangular",
        "lower triangular", "sym", "her", "pos" or "gen".
    transposed : bool
        Solves `a.T @ x = b`. As in SciPy, this is for real systems only.

    Raises
    ------
    SingularMatrixError
        If a pivot is zero; NotPositiveDefiniteError for "pos". Both name the matrices.
    ValueError
        If the shapes do not fit, or an input is not finite.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a matrix's condition is past 1 / eps.

    Examples
    --------
    >>> linalg.solve(buf, [6, 5]).numpy()
    array([1., 1.])
    """
    cdef SolveOptions options
    set_factoring(&options, assume_a, lower, transposed, overwrite_a, overwrite_b, check_finite)
    options.checks_condition = True
    cdef Solver routine = SOLVE_POSITIVE if options.method == POSITIVE else SOLVE
    return solve_system(routine, a, b, &options, out, domain, stream, wait)


def solve_ex(
    a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Like `solve`, but returns `(x, info)`, so that one singular matrix does not end a batch.

    `info` is int32 with the batch's shape: 0, or the number from 1 of the first pivot that failed. The result for
    such a matrix is all NaN. The condition is not checked.

    Parameters
    ----------
    a, b, lower, overwrite_a, overwrite_b, check_finite, assume_a, transposed
        As for `solve`.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an input is not finite.

    Examples
    --------
    >>> linalg.solve_ex([np.eye(2), np.ones((2, 2))], [1, 2])[1].tolist()
    [0, 2]
    """
    cdef SolveOptions options
    set_factoring(&options, assume_a, lower, transposed, overwrite_a, overwrite_b, check_finite)
    return solve_system(SOLVE_EX, a, b, &options, out, domain, stream, wait)


def inv(
    a, overwrite_a=False, check_finite=True, *, assume_a=None, lower=False, out=None, domain=None, stream=None,
    wait=False,
):
    """The inverse of a matrix, or of each in a batch.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    overwrite_a : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    assume_a, lower
        As for `solve`.

    Raises
    ------
    SingularMatrixError
        If a pivot is zero; NotPositiveDefiniteError for "pos". Both name the matrices.
    ValueError
        If the shapes do not fit, or an input is not finite.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a matrix's condition is past 1 / eps.

    Examples
    --------
    >>> linalg.inv(buf)[0].numpy()
    array([ 0.375, -0.25 ])
    """
    cdef SolveOptions options
    set_factoring(&options, assume_a, lower, False, overwrite_a, False, check_finite)
    options.inverts = options.checks_condition = True
    cdef Solver routine = INV_POSITIVE if options.method == POSITIVE else INV
    return perform(routine, a, None, None, &options, out, domain, stream, wait)


def inv_ex(
    a, overwrite_a=False, check_finite=True, *, assume_a=None, lower=False, out=None, domain=None, stream=None,
    wait=False,
):
    """Like `inv`, but returns `(inverse, info)`, with `info` as in `solve_ex`.

    Parameters
    ----------
    a, overwrite_a, check_finite, assume_a, lower
        As for `inv`.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an input is not finite.

    Examples
    --------
    >>> linalg.inv_ex([np.eye(2), np.zeros((2, 2))])[1].tolist()
    [0, 1]
    """
    cdef SolveOptions options
    set_factoring(&options, assume_a, lower, False, overwrite_a, False, check_finite)
    options.inverts = True
    return perform(INV_EX, a, None, None, &options, out, domain, stream, wait)

"""The singular value decomposition, and what rests on it: `polar`, `pinv` and `lstsq`."""

import numpy as np

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.limits cimport INT_MAX

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.dispatch.call cimport OWNED, WRITES, Call, add_operand
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack, vectors_in_group
from allocdom._cpu.kernels cimport KERNEL_BYTES, MOST_GROUPS, Job, Stack
from allocdom._cpu.lapack.lstsq cimport lapack_lstsq, lstsq_room
from allocdom._cpu.lapack.svd cimport lapack_svd, svd_room
from allocdom._cpu.options.svd cimport (
    DIVIDE_AND_CONQUER, LEAST_SQUARES, LEFT_POLAR, PIVOTED_QR, PSEUDOINVERSE, QR_ITERATION, RIGHT_POLAR, VALUES,
    VECTORS, SvdOptions, SvdTask, svd_options,
)
from allocdom._cpu.variants cimport KernelModule

from allocdom.linalg._failures import not_converged

cnp.import_array()

cdef KernelModule JACOBI_LANES = KernelModule("lanes.svd.jacobi"), SVD_LANES = KernelModule("lanes.svd.factors")
cdef KernelModule LEAST_SQUARES_LANES = KernelModule("lanes.svd.least_squares")

cdef double THREADED_LAPACK_FROM = 2e6  # multiplications


cdef class SvdRoutine(HostRoutine):
    cdef int rows, columns, nothing  # the numbers of these lengths

    def __init__(self, name, signature, **rest):
        super().__init__(name, signature, sizeof(SvdOptions), failure=not_converged, **rest)
        self.sets_lengths = True
        self.rows, self.columns = self.length_numbers["m"], self.length_numbers["n"]
        self.nothing = self.length_numbers.get("zero", 0)

    cdef int set_lengths(self, Call* call, Py_ssize_t* lengths) except -1:
        cdef double m = lengths[self.rows], n = lengths[self.columns], largest = m * n
        cdef SvdTask task = (<SvdOptions*>call.options).task
        if self.nothing:
            lengths[self.nothing] = 0
        if task != VALUES and task != LEAST_SQUARES:
            largest = max(largest, 6 * min(m, n) * min(m, n), max(m, n) * max(m, n) if self is FULL_SVD else 0)
        if largest > INT_MAX and (task != VALUES and task != LEAST_SQUARES or max(m, n) > INT_MAX // 4):
            raise ValueError(f"{self.name}: a {m:.0f} x {n:.0f} matrix is too large for LAPACK's 32-bit indices")
        return 0

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef SvdTask task = svd_options(job).task
        cdef Py_ssize_t m = max(stacks[0].rows, stacks[0].columns), n = min(stacks[0].rows, stacks[0].columns)
        cdef Py_ssize_t reals = job.reals_per_element, columns = n, scratch = (2 * reals + 6) * n
        if task == VECTORS:
            columns = max(stacks[1].columns, stacks[3].rows)
        elif task == LEAST_SQUARES:
            columns, scratch = n + stacks[1].columns, scratch + stacks[1].columns
        elif task == RIGHT_POLAR or task == LEFT_POLAR:
            scratch += (m + n) * n * reals
        scratch += 2 * n * n if task != VALUES else 0
        cdef double products = <double>m * n * columns * reals
        cdef Py_ssize_t sharing = min(job.count, job.kernels.width), real_bytes = 4 << job.double_precision, group_bytes
        # One lane multiplies more slowly than LAPACK, but iterates and starts faster. Found by measuring.
        cdef double most_products = (8000 + 27 * n * n) * sharing * sharing
        plan.nanoseconds = (25 * n * n + 2 * products) / sharing
        cdef KernelModule lanes = LEAST_SQUARES_LANES if task >= PSEUDOINVERSE else SVD_LANES
        if task < PSEUDOINVERSE and reals == 1 and 2 <= m == n <= 4:
            lanes, scratch = JACOBI_LANES, 0
        if (
            products <= most_products and not job.overwrites_first and svd_options(job).driver != PIVOTED_QR
            and plan_lanes(plan, job, stacks, lanes, scratch, False)
        ):
            # The iteration is fastest with all the groups that it can get, even once they leave the first cache.
            group_bytes = (vectors_in_group(job, stacks, scratch, False) + 128) * job.kernels.width * real_bytes
            job.lanes.groups = MOST_GROUPS if MOST_GROUPS * group_bytes <= KERNEL_BYTES else 1
            plan.multiple = job.lanes.groups * job.kernels.width
            return
        plan.nanoseconds = 2000 + 60 * n * n + products
        if task == LEAST_SQUARES:
            plan_lapack(plan, lapack_lstsq, lstsq_room(job, stacks), products > THREADED_LAPACK_FROM)
        else:
            plan_lapack(plan, lapack_svd, svd_room(job, stacks), products > THREADED_LAPACK_FROM)

    cdef dict describe_options(self, Call* call):
        return {"check_finite": (<CommonOptions*>call.options).check_finite}


cdef class LeastSquares(SvdRoutine):
    def __init__(self, residues):
        super().__init__(
            "lstsq", f"a(m,n), b(m,k?) -> x(n,k?), residues({residues}), rank():int64, s(min):real",
            shape_advice="Shape mismatch: a and b need equally many rows. Give a batch of vectors as b[..., None].",
        )

    cdef int choose_dtype(self, Call* call) except -1:
        """SciPy computes even the shortest integers in double precision here."""
        if descr_of(call.operands[0].dtype_id).kind in b"biu" and descr_of(call.operands[1].dtype_id).kind in b"biu":
            return cnp.NPY_DOUBLE
        return SvdRoutine.choose_dtype(self, call)

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        """As in SciPy, the solution takes the first rows of a `b` that may be overwritten."""
        SvdRoutine.add_operands(self, call, a, b, c, out)
        cdef Py_ssize_t* shape = call.operands[0].layout.shape
        if call.count == 2 and call.operands[1].mode & WRITES and shape[0] >= shape[1]:
            solution = b[:shape[1]]
            if not add_operand(call, solution, "b", WRITES).mode & OWNED:
                Py_INCREF(solution)
                call.operands[2].mode |= OWNED
        return True

    cdef int run(self, Call* call) except -1:
        SvdRoutine.run(self, call)
        if self.nothing or call.operands[0].layout.shape[call.operands[0].layout.ndim - 1]:
            return 0
        # With no unknowns, all of b is left over.
        b = array_over(&call.operands[1].layout, call.operands[1].dtype_id, False, None)
        residues = array_over(&call.operands[3].layout, call.dtype_id, True, None)
        residues[...] = (abs(b.astype(residues.dtype)) ** 2).sum(axis=max(b.ndim - 2, 0))
        return 0


def fill_identities(u, s, vh):
    u[...], vh[...] = np.eye(u.shape[u.ndim - 1]), np.eye(vh.shape[vh.ndim - 1])


cdef SvdRoutine SVDVALS = SvdRoutine("svdvals", "a(m,n) -> s(min):real")
cdef SvdRoutine THIN_SVD = SvdRoutine("svd", "a(m,n) -> u(m,min), s(min):real, vh(min,n)")
cdef SvdRoutine FULL_SVD = SvdRoutine("svd", "a(m,n) -> u(m,m), s(min):real, vh(n,n)", when_empty=fill_identities)
cdef SvdRoutine POLAR_RIGHT = SvdRoutine("polar", "a(m,n) -> u(m,n), p(n,n)")
cdef SvdRoutine POLAR_LEFT = SvdRoutine("polar", "a(m,n) -> u(m,n), p(m,m)")
cdef SvdRoutine PINV = SvdRoutine("pinv", "a(m,n) -> x(n,m)")
cdef SvdRoutine PINV_AND_RANK = SvdRoutine("pinv", "a(m,n) -> x(n,m), rank():int64")
cdef LeastSquares WITH_RESIDUES = LeastSquares("k?"), WITHOUT_RESIDUES = LeastSquares("zero")
cdef dict LSTSQ_DRIVERS = {
    None: DIVIDE_AND_CONQUER, "gelsd": DIVIDE_AND_CONQUER, "gelss": QR_ITERATION, "gelsy": PIVOTED_QR
}


cdef inline SvdOptions options_for(SvdTask task, bint check_finite, bint overwrite_a) noexcept:
    return SvdOptions(CommonOptions(check_finite, overwrite_a, False), task, DIVIDE_AND_CONQUER, 0, -1)


def svd(
    a, full_matrices=True, compute_uv=True, overwrite_a=False, check_finite=True, lapack_driver="gesdd", *,
    out=None, domain=None, stream=None, wait=False,
):
    """Factors a matrix, or each in a batch, as `a = u @ diag(s) @ vh`, and returns `(u, s, vh)`.

    The singular values `s` are in descending order. In each column of `u`, the first entry of largest magnitude is
    real and positive.

    Parameters
    ----------
    a : (..., m, n) array or buffer
    full_matrices : bool
        Whether `u` and `vh` are square. If not, they have `min(m, n)` columns and rows.
    compute_uv : bool
        If false, only `s` is returned.
    overwrite_a : bool
        Lets LAPACK work in one matrix in Fortran order, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    lapack_driver : {"gesdd", "gesvd"}
        The method for matrices that are large enough to go to LAPACK.
    out : tuple, optional
        Where to put the results.

    Raises
    ------
    ValueError
        If `a` has fewer than two axes or is not finite, or the driver is unknown.
    numpy.linalg.LinAlgError
        If the iteration fails. The message names the matrices.

    Examples
    --------
    >>> u, s, vh = linalg.svd([[0.0, -2.0], [3.0, 0.0]])
    >>> u.tolist(), s.tolist(), vh.tolist()
    ([[0.0, 1.0], [1.0, 0.0]], [3.0, 2.0], [[1.0, 0.0], [0.0, -1.0]])
    """
    cdef SvdOptions options = options_for(VECTORS if compute_uv else VALUES, check_finite, overwrite_a)
    if lapack_driver != "gesdd":
        if not isinstance(lapack_driver, str):
            raise TypeError("svd: lapack_driver must be a string")
        if lapack_driver != "gesvd":
            raise ValueError(f'svd: lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
        options.driver = QR_ITERATION
    cdef SvdRoutine routine = SVDVALS if options.task == VALUES else FULL_SVD if full_matrices else THIN_SVD
    return perform(routine, a, None, None, &options, out, domain, stream, wait)


def svdvals(a, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The singular values of a matrix, or of each in a batch, in descending order.

    `a`, `overwrite_a`, `check_finite` and the errors are as in `svd`.

    >>> linalg.svdvals([[0.0, -2.0], [3.0, 0.0]])
    array([3., 2.])
    """
    cdef SvdOptions options = options_for(VALUES, check_finite, overwrite_a)
    return perform(SVDVALS, a, None, None, &options, out, domain, stream, wait)


def polar(a, side="right", *, out=None, domain=None, stream=None, wait=False):
    """Factors a matrix, or each in a batch, into a unitary `u` and a positive semidefinite `p`, and returns `(u, p)`.

    Parameters
    ----------
    a : (..., m, n) array or buffer
        If it is not square, `u` has its shape, with orthonormal columns or rows.
    side : {"right", "left"}
        Where `p` stands: `a = u @ p`, or `a = p @ u`.
    out : tuple, optional
        Where to put the results.

    Raises
    ------
    ValueError
        If `a` has fewer than two axes or is not finite, or the side is unknown.
    numpy.linalg.LinAlgError
        As for `svd`.

    Examples
    --------
    >>> u, p = linalg.polar([[0.0, -2.0], [3.0, 0.0]])
    >>> u.tolist(), p.tolist()
    ([[0.0, -1.0], [1.0, 0.0]], [[3.0, 0.0], [0.0, 2.0]])
    """
    cdef bint right = side == "right"
    if not right and side != "left":
        raise ValueError(f"polar: `side` must be either 'right' or 'left', not {side!r}")
    cdef SvdOptions options = options_for(RIGHT_POLAR if right else LEFT_POLAR, True, False)
    return perform(POLAR_RIGHT if right else POLAR_LEFT, a, None, None, &options, out, domain, stream, wait)


cdef double tolerance(str name, double value) except -1:
    if not value >= 0:
        raise ValueError(f"pinv: atol and rtol values must be positive or zero, but {name} is {value}")
    return value


def pinv(
    a, *, atol=None, rtol=None, return_rank=False, check_finite=True, out=None, domain=None, stream=None, wait=False
):
    """The Moore-Penrose pseudoinverse of a matrix, or of each in a batch.

    Parameters
    ----------
    a : (..., m, n) array or buffer
    atol, rtol : float, optional
        A singular value up to `atol + rtol * largest` counts as zero. The defaults are 0 and `max(m, n) * eps`.
    return_rank : bool
        Whether to return `(inverse, rank)`.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    out : array, buffer or tuple, optional
        Where to put the results.

    Raises
    ------
    ValueError
        If `a` has fewer than two axes or is not finite, or a tolerance is negative.
    numpy.linalg.LinAlgError
        As for `svd`.

    Examples
    --------
    >>> linalg.pinv([[2.0, 0.0], [0.0, 0.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    cdef SvdOptions options = options_for(PSEUDOINVERSE, check_finite, False)
    if atol is not None:
        options.atol = tolerance("atol", atol)
    if rtol is not None:
        options.rtol = tolerance("rtol", rtol)
    return perform(PINV_AND_RANK if return_rank else PINV, a, None, None, &options, out, domain, stream, wait)


def lstsq(
    a, b, cond=None, overwrite_a=False, overwrite_b=False, check_finite=True, lapack_driver=None, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Finds the shortest `x` that minimizes `|a @ x - b|`, and returns `(x, residues, rank, s)`.

    `residues` has the squared error for each column of `b`, or NaN where the rank is below n. It is empty unless
    m > n. `s` has the singular values of `a`.

    Parameters
    ----------
    a : (..., m, n) array or buffer
    b : (m,) or (..., m, k) array or buffer
    cond : float, optional
        A singular value up to `cond * largest` counts as zero. The default is the dtype's epsilon.
    overwrite_a, overwrite_b : bool
        Allow one problem in Fortran order to be solved in place. `x` is then the first rows of `b`, if m >= n.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    lapack_driver : {"gelsd", "gelss", "gelsy"}, optional
        The method for problems that are large enough to go to LAPACK. With "gelsy" all do, `residues` is empty and
        `s` is None.
    out : tuple, optional
        Where to put the four results.

    Raises
    ------
    ValueError
        If the shapes do not fit, an input is not finite, or the driver is unknown.
    numpy.linalg.LinAlgError
        As for `svd`.

    Examples
    --------
    >>> x, residues, rank, s = linalg.lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0])
    >>> x.round(6).tolist(), int(rank)
    ([1.0, 2.0], 2)
    """
    driver = LSTSQ_DRIVERS.get(lapack_driver)
    if driver is None:
        raise ValueError(f'lstsq: LAPACK driver "{lapack_driver}" is not one of "gelsd", "gelss" and "gelsy"')
    cdef SvdOptions options = SvdOptions(
        CommonOptions(check_finite, overwrite_a, overwrite_b and out is None), LEAST_SQUARES, driver, 0,
        -1 if cond is None else float(cond),
    )
    if cond is not None and not options.rtol >= 0:
        raise ValueError(f"lstsq: Expected rcond >= 0, but cond is {cond}")
    if options.driver == DIVIDE_AND_CONQUER and not 0 < options.rtol < 1:
        options.rtol = -1  # as gelsd does
    if not hasattr(a, "shape"):
        a = np.asarray(a)
    cdef tuple shape = tuple(a.shape)
    if len(shape) < 2:
        raise ValueError(f"lstsq: Input array a should be at least 2-D, but it has shape {shape}")
    cdef Py_ssize_t m = shape[len(shape) - 2], n = shape[len(shape) - 1]
    cdef bint has_residues = n == 0 or m > n and options.driver != PIVOTED_QR
    cdef LeastSquares routine = WITH_RESIDUES if has_residues else WITHOUT_RESIDUES
    results = perform(routine, a, b, None, &options, out, domain, stream, wait)
    return (*results[:3], None) if options.driver == PIVOTED_QR else results

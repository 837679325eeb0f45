"""Cholesky factorization."""

from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.gate cimport perform
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack, is_interleaved
from allocdom._cpu.lapack.cholesky cimport lapack_cholesky
from allocdom._cpu.options.cholesky cimport CholeskyOptions
from allocdom._cpu.variants cimport KernelModule

from allocdom.linalg._failures import not_positive_definite

cdef KernelModule LANES = KernelModule("lanes.cholesky")

# The largest order for each kernel, found by measuring.
cdef Py_ssize_t LANES_UP_TO = 32
cdef Py_ssize_t[2] FULL_LANES_UP_TO = [52, 68]  # the second where the blocked kernel has to rearrange the numbers
cdef Py_ssize_t BLOCKED_UP_TO = 336
cdef Py_ssize_t[2] COMPLEX_BLOCKED_UP_TO = [248, 176]  # single, double: what the workspace holds


cdef class Cholesky(HostRoutine):
    def __init__(self, name, signature):
        super().__init__(
            name, signature, sizeof(CholeskyOptions), failure=not_positive_definite, overwrites_any_layout=True
        )

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef int width = job.kernels.width, reals = job.reals_per_element
        cdef Py_ssize_t n = stacks[0].rows
        plan.nanoseconds = 4 + reals * reals * n * n * (n + 100.0) / 32 * job.kernels.lane_share
        plan.twin_alike = True
        cdef Py_ssize_t full_lanes_up_to = FULL_LANES_UP_TO[reals == 2 or is_interleaved(stacks, reals)]
        if 2 * job.count >= width and n <= (full_lanes_up_to if job.count >= 4 * width else LANES_UP_TO):
            if plan_lanes(plan, job, stacks, LANES, 0, True):
                return
        if n <= (BLOCKED_UP_TO if reals == 1 else COMPLEX_BLOCKED_UP_TO[job.double_precision]):
            plan.kernel = job.kernels.cholesky_blocked
        else:
            plan_lapack(plan, lapack_cholesky, 0, True)

    cdef dict describe_options(self, Call* call):
        cdef CholeskyOptions* options = <CholeskyOptions*>call.options
        return {"lower": options.lower, "check_finite": options.common.check_finite}


cdef Cholesky CHOLESKY = Cholesky("cholesky", "a(n,n) -> c(n,n)")
cdef Cholesky CHO_FACTOR = Cholesky("cho_factor", "a(n,n) -> c(n,n)")
cdef Cholesky CHOLESKY_EX = Cholesky("cholesky_ex", "a(n,n) -> c(n,n), info():int32")


cdef inline object factorize(
    Cholesky routine, a, bint lower, bint overwrite, bint check_finite, out, domain, stream, wait
):
    cdef CholeskyOptions options
    options.common.check_finite, options.lower = check_finite, lower
    options.common.overwrite_first, options.common.overwrite_last = overwrite, False
    return perform(routine, a, None, None, &options, out, domain, stream, wait)


def cholesky(a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The Cholesky factor of a Hermitian positive-definite matrix, or of each in a batch.

    As in SciPy, the default is the upper factor. `numpy.linalg.cholesky` gives the lower one.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    lower : bool
        Whether to give `l` with `a = l @ l.conj().T`, or `u` with `a = u.conj().T @ u`. Only that triangle of `a` is
        used, and the other triangle of the result is zero.
    overwrite_a : bool
        Allows `a` to be replaced by the result.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN, in either triangle.

    Raises
    ------
    NotPositiveDefiniteError
        If some matrix is not. Its `info` says which, and at what order.
    ValueError
        If `a` is not square, or not finite.

    Examples
    --------
    >>> linalg.cholesky(buf, lower=True)[:, 0].numpy()
    array([2., 1.])
    """
    return factorize(CHOLESKY, a, lower, overwrite_a, check_finite, out, domain, stream, wait)


def cholesky_ex(
    a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False
):
    """Like `cholesky`, but returns `(factor, info)` when a matrix is not positive definite.

    `info` is int32 with the batch's shape: 0, or the order of the first leading minor that is not positive.
    The factor of a matrix that failed is all NaN.

    Parameters
    ----------
    a, lower, overwrite_a, check_finite
        As for `cholesky`.

    Raises
    ------
    ValueError
        If `a` is not square, or not finite.

    Examples
    --------
    >>> linalg.cholesky_ex([np.eye(2), -np.eye(2)])[1].tolist()
    [0, 1]
    """
    return factorize(CHOLESKY_EX, a, lower, overwrite_a, check_finite, out, domain, stream, wait)


def cho_factor(a, lower=False, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The pair `(cholesky(a, lower), lower)`, for `cho_solve` and `cho_logdet`.

    Parameters
    ----------
    a, lower, overwrite_a, check_finite
        As for `cholesky`.

    Raises
    ------
    NotPositiveDefiniteError, ValueError
        As `cholesky` does.

    Examples
    --------
    >>> factor, lower = linalg.cho_factor(buf)
    """
    return factorize(CHO_FACTOR, a, lower, overwrite_a, check_finite, out, domain, stream, wait), bool(lower)

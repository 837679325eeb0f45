"""LU factorization and determinants."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack, beats_lapack, element_bytes
from allocdom._cpu.lapack.lu cimport lapack_det, lapack_lu_factor, pivot_bytes
from allocdom._cpu.variants cimport KernelModule

from allocdom.linalg._failures import warn_zero_pivot

cnp.import_array()

cdef KernelModule LU_LANES = KernelModule("lanes.lu_factor"), DET_LANES = KernelModule("lanes.det")
cdef object SlogdetResult = np.linalg._linalg.SlogdetResult

# The largest orders for lanes, found by measuring.
cdef Py_ssize_t LANES_UP_TO = 32, SINGLE_LANES_UP_TO = 12


cdef class Elimination(HostRoutine):
    cdef int choose_dtype(self, Call* call) except -1:
        """`slogdet` is NumPy's, which takes all integers to double precision."""
        if self is SLOGDET and descr_of(call.operands[0].dtype_id).kind in b"biu":
            return cnp.NPY_DOUBLE
        return HostRoutine.choose_dtype(self, call)

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef Py_ssize_t m = stacks[0].rows, n = stacks[0].columns
        cdef int width = job.kernels.width, reals = job.reals_per_element
        cdef bint factors = self is LU_FACTOR, many = 2 * job.count >= width
        plan.nanoseconds = 3 + reals * reals * m * n * (8 + min(m, n)) / 8.0 * job.kernels.lane_share
        if max(m, n) <= LANES_UP_TO if many else m == n <= SINGLE_LANES_UP_TO and not job.overwrites_first:
            if plan_lanes(plan, job, stacks, LU_LANES if factors else DET_LANES, 1, factors):
                return
        room = pivot_bytes(min(m, n)) + (0 if job.overwrites_first else m * n * element_bytes(job))
        plan_lapack(plan, lapack_lu_factor if factors else lapack_det, room, m * reals > 128)
        plan.uses_lapack = m != n or not beats_lapack(job, n)

    cdef dict describe_options(self, Call* call):
        return {"check_finite": (<CommonOptions*>call.options).check_finite}


def _set_to_one(first, *rest):
    first.fill(1)


cdef Elimination LU_FACTOR = Elimination("lu_factor", "a(m,n) -> lu(m,n), piv(min):int32", warning=warn_zero_pivot)
cdef Elimination DET = Elimination("det", "a(n,n) -> det():double", when_empty=_set_to_one, overwrites_any_layout=True)
cdef Elimination SLOGDET = Elimination("slogdet", "a(n,n) -> sign(), logabsdet():real", when_empty=_set_to_one)


def lu_factor(a, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The pair `(lu, piv)` for `lu_solve`: both factors in one matrix, and the row that each row was exchanged with.

    Parameters
    ----------
    a : (..., m, n) array or buffer
    overwrite_a : bool
        Allows one matrix in Fortran order to be overwritten, which saves a copy.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.

    Raises
    ------
    ValueError
        If `a` has fewer than two axes, or is not finite.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a pivot is exactly zero.

    Examples
    --------
    >>> linalg.lu_factor([[1.0, 2.0], [2.0, 2.0]])[1].tolist()
    [1, 1]
    """
    cdef CommonOptions options = CommonOptions(check_finite, overwrite_a, False)
    return perform(LU_FACTOR, a, None, None, &options, out, domain, stream, wait)


def det(a, overwrite_a=False, check_finite=True, *, out=None, domain=None, stream=None, wait=False):
    """The determinant of a matrix, or of each in a batch. As in SciPy, the result has double precision.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    overwrite_a : bool
        Allows `a` to be overwritten, which saves a copy of a large matrix.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.

    Raises
    ------
    ValueError
        If `a` is not square, or not finite.

    Examples
    --------
    >>> float(linalg.det(buf))
    8.0
    """
    cdef CommonOptions options = CommonOptions(check_finite, overwrite_a, False)
    return perform(DET, a, None, None, &options, out, domain, stream, wait)


def slogdet(a, *, out=None, domain=None, stream=None, wait=False):
    """The determinant as `(sign, logabsdet)`, which cannot overflow. As in NumPy, NaN passes through.

    Parameters
    ----------
    a : (..., n, n) array or buffer

    Raises
    ------
    ValueError
        If `a` is not square.

    Examples
    --------
    >>> linalg.slogdet([[0.0, 1.0], [1.0, 0.0]])
    SlogdetResult(sign=np.float64(-1.0), logabsdet=np.float64(0.0))
    """
    cdef CommonOptions options = CommonOptions(False, False, False)
    return tuple.__new__(SlogdetResult, perform(SLOGDET, a, None, None, &options, out, domain, stream, wait))

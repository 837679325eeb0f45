"""Log-determinants from Cholesky factors."""

import numpy as np

from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine
from allocdom._cpu.kernels cimport Job, Stack


cdef class CholeskyLogDeterminant(HostRoutine):
    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        plan.kernel, plan.nanoseconds = job.kernels.log_determinants, 8 + 2 * stacks[0].rows


cdef HostRoutine CHO_LOGDET = CholeskyLogDeterminant("cho_logdet", "c(n,n) -> logdet():real")


cdef bint is_factor_and_flag(object value) except -1:
    """Nested lists can look like one."""
    if not (isinstance(value, (tuple, list)) and len(value) == 2):
        return False
    return type(value[1]) is bool or np.ndim(value[0]) > max(np.ndim(value[1]), 1)


def cho_logdet(c_and_lower, *, out=None, domain=None, stream=None, wait=False):
    """`log(det(a))` for each matrix, from its Cholesky factor.

    Parameters
    ----------
    c_and_lower : tuple, array or buffer
        What `cho_factor(a)` returns, or just the factor.

    Raises
    ------
    ValueError
        If the factor is not square.

    Examples
    --------
    >>> round(float(np.exp(linalg.cho_logdet(linalg.cho_factor(buf)))), 9)
    8.0
    """
    cdef CommonOptions options = CommonOptions(False, False, False)
    c = c_and_lower[0] if is_factor_and_flag(c_and_lower) else c_and_lower
    return perform(CHO_LOGDET, c, None, None, &options, out, domain, stream, wait)

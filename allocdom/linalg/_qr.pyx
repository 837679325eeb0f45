"""QR factorization."""

import warnings

import numpy as np

cimport numpy as cnp
from cpython.ref cimport Py_INCREF

from allocdom._core.dispatch.call cimport OWNED, WRITES, Call, add_operand
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack
from allocdom._cpu.lapack.qr cimport lapack_qr, qr_room
from allocdom._cpu.options.qr cimport ECONOMIC, FULL, ONLY_R, RAW, QrMode, QrOptions
from allocdom._cpu.variants cimport KernelModule

cnp.import_array()

cdef KernelModule LANES = KernelModule("lanes.qr")
cdef dict MODES = {"full": FULL, "qr": FULL, "r": ONLY_R, "raw": RAW, "economic": ECONOMIC}

# In multiplications, found by measuring. The first is for one matrix, and grows with the lanes that are filled.
cdef double LANES_UP_TO = 25000, THREADED_LAPACK_FROM = 1e6


cdef class Qr(HostRoutine):
    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        """As in SciPy, an input that may be overwritten ends up holding the first output."""
        HostRoutine.add_operands(self, call, a, b, c, out)
        if call.count == 1 and call.operands[0].mode & WRITES:
            part = a.T if (<QrOptions*>call.options).mode == RAW else a[:, :min(a.shape)]
            add_operand(call, part, "a", WRITES)
            if not call.operands[1].mode & OWNED:
                Py_INCREF(part)
                call.operands[1].mode |= OWNED
        return True

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef Py_ssize_t m = stacks[0].rows, n = stacks[0].columns, steps = min(m, n)
        cdef int reals = job.reals_per_element
        cdef Py_ssize_t columns = max(n, stacks[2].columns) if job.signature.count > 2 else n  # A full q may be wider.
        cdef double products = <double>m * columns * steps * reals * reals
        cdef double in_lanes = products + 8.0 * m * columns * reals  # Moving an element costs some too.
        cdef Py_ssize_t filled = min(job.count, job.kernels.width)
        plan.nanoseconds = (10 * steps + 0.4 * in_lanes) / filled
        if in_lanes <= LANES_UP_TO * filled ** 3 and plan_lanes(plan, job, stacks, LANES, steps * reals, False):
            return
        plan.nanoseconds = 1000 + 0.2 * products
        plan_lapack(plan, lapack_qr, qr_room(job, stacks), products > THREADED_LAPACK_FROM * min(job.count, 8))

    cdef dict describe_options(self, Call* call):
        cdef QrOptions* options = <QrOptions*>call.options
        mode = [name for name, number in MODES.items() if number == options.mode][0]
        return {"mode": mode, "pivoting": options.pivoting, "check_finite": options.common.check_finite}


def fill_identity(r, q, *order):
    q[...] = np.eye(q.shape[q.ndim - 1])
    fill_order(*order)


def fill_order(*outputs):
    for output in outputs:
        if output.dtype == np.int32:
            output[...] = np.arange(output.shape[output.ndim - 1])


cdef dict OUTPUTS = {
    ONLY_R: "r(m,n)", FULL: "r(m,n), q(m,m)", ECONOMIC: "q(m,min), r(min,n)", RAW: "h(n,m), r(min,n), tau(min)"
}
cdef tuple ROUTINES = tuple([
    Qr("qr", f"a(m,n) -> {outputs}{order}", sizeof(QrOptions), when_empty=fill_identity if mode == FULL else fill_order)
    for mode, outputs in OUTPUTS.items()
    for order in ("", ", p(n):int32")
])
# For `accelerate`, which leaves to NumPy whatever the plan would hand to LAPACK.
Qr("qr", "a(m,n) -> h(m,n), tau(min)", sizeof(QrOptions))
Qr("qr", "h(m,n), tau(min) -> q(m,min)", sizeof(QrOptions))
Qr("qr", "h(m,n), tau(min) -> q(m,m)", sizeof(QrOptions))


cdef int check_lwork(lwork, a) except -1:
    shape = np.shape(a)
    if lwork is not None and lwork != -1 and len(shape) > 1 and lwork <= shape[len(shape) - 2]:
        raise ValueError(f"qr: lwork should be None, -1 or > M, got {lwork}")
    warnings.warn("the `lwork` keyword of qr is deprecated and has no effect, as in SciPy", DeprecationWarning)
    return 0


cdef object in_kernel_order(QrMode mode, object out):
    """From the form in which `qr` returns its results."""
    if not isinstance(out, (tuple, list)) or len(out) < 2:
        return out
    if mode == FULL:
        return (out[1], out[0], *out[2:])
    if mode != RAW:
        return out
    if not isinstance(out[0], (tuple, list)) or len(out[0]) != 2 or not hasattr(out[0][0], "mT"):
        raise ValueError("qr: with mode='raw', out has the form ((h, tau), r)")
    return (out[0][0].mT, out[1], out[0][1], *out[2:])


def qr(
    a, overwrite_a=False, lwork=..., mode="full", pivoting=False, check_finite=True, *,
    out=None, domain=None, stream=None, wait=False,
):
    """Factors a matrix, or each in a batch, as `a = q @ r`, with `q` unitary and `r` upper triangular.

    The signs are LAPACK's, so the diagonal of `r` is real but may be negative.

    Parameters
    ----------
    a : (..., m, n) array or buffer
    overwrite_a : bool
        Allows one matrix in Fortran order to be replaced by a result.
    lwork
        Deprecated and without effect, as in SciPy.
    mode : {"full", "economic", "r", "raw"}
        With `k = min(m, n)`: "full" gives `(q, r)` of shapes (m, m) and (m, n), "economic" gives them as (m, k) and
        (k, n), "r" gives `(r,)`, and "raw" gives `((h, tau), r)`, with the reflections as LAPACK packs them.
    pivoting : bool
        Reorders the columns so that the diagonal of `r` does not grow in magnitude. A last result `p` is added,
        with `a[:, p] = q @ r`.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN.
    out : tuple, optional
        Where to put the results, in the form in which they are returned.

    Raises
    ------
    ValueError
        If the mode is unknown, or `a` has fewer than two axes or is not finite.

    Examples
    --------
    >>> q, r = linalg.qr([[3.0, 1.0], [4.0, 2.0]])
    >>> r.round(6)
    array([[-5. , -2.2],
           [ 0. ,  0.4]])
    """
    found = MODES.get(mode)
    if found is None:
        raise ValueError(f"Mode argument should be one of {list(MODES)}, not {mode!r}")
    if lwork is not ...:
        check_lwork(lwork, a)
    cdef QrOptions options = QrOptions(CommonOptions(check_finite, overwrite_a and out is None, False), found, pivoting)
    results = perform(
        <Qr>ROUTINES[2 * <int>options.mode + options.pivoting], a, None, None, &options,
        None if out is None else in_kernel_order(options.mode, out), domain, stream, wait,
    )
    if options.mode == FULL:
        return (results[1], results[0], results[2]) if options.pivoting else (results[1], results[0])
    if options.mode == RAW:
        return ((results[0].mT if out is None else out[0][0], results[2]), results[1], *results[3:])
    return results if type(results) is tuple else (results,)

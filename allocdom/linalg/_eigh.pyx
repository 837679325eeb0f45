"""Eigenvalues and eigenvectors of Hermitian matrices."""

import numpy as np

from cpython.object cimport PyObject

from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.signature cimport SHORTER_SIDE, CommonOptions
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport MOST_GROUPS, Job, Stack
from allocdom._cpu.lapack.eigh cimport eigh_room, lapack_eigh
from allocdom._cpu.options.eigh cimport (
    ALL_VALUES, BY_INDEX, BY_VALUE, BY_VALUE_TO_FIT, NOT_CONVERGED, WRONG_COUNT, EighOptions, eigh_options,
    eigh_scratch, is_generalized, tiled_eigh_room, wants_vectors,
)
from allocdom._cpu.variants cimport KernelModule

from allocdom.linalg._failures import not_converged, not_positive_definite, wrong_eigenvalue_count

cdef KernelModule LANES = KernelModule("lanes.eigh.eigenpairs"), TILED = KernelModule("tiled.eigh")

# Up to this order, one matrix takes the lanes too, and so gets the very same result as in a batch.
cdef Py_ssize_t ALWAYS_LANES_UP_TO = 16
# Found by measuring.
cdef Py_ssize_t[2][2] TILED_UP_TO = [[300, 190], [240, 130]]  # values alone, then vectors; single, then double
cdef Py_ssize_t THREADED_LAPACK_FROM = 64

cdef tuple DRIVERS = ("ev", "evd", "evr", "evx", "gv", "gvd", "gvx"), SUBSET_DRIVERS = ("evr", "evx", "gvx")


def _failure(name, codes):
    if (codes == NOT_CONVERGED).any():
        return not_converged(name, codes == NOT_CONVERGED)
    if (codes == WRONG_COUNT).any():
        return wrong_eigenvalue_count(name, codes == WRONG_COUNT)
    return not_positive_definite(name, codes, "paired with a b that is not positive definite")


cdef inline int groups_that_take_turns(Job* job, Py_ssize_t n) noexcept:
    """Rotations wait long for their roots, so as many as stay in the cache. They also have to fit the workspace."""
    if wants_vectors(job):
        return MOST_GROUPS if n <= 12 else 2 if n <= 20 else 1
    return MOST_GROUPS if n <= 28 else 2 if n <= 40 else 1


cdef class Eigh(HostRoutine):
    def __init__(self, bint generalized, bint subset, bint vectors):
        name = "generalized " * generalized + ("eigh" if vectors else "eigvalsh") + " of a subset" * subset
        k = "k" if subset else "n"
        signature = f"a(n,n){', b(n,n)' * generalized} -> w({k}):real" + f", v(n,{k})" * vectors
        super().__init__(name, signature, sizeof(EighOptions), failure=_failure)

    cdef int set_lengths(self, Call* call, Py_ssize_t* lengths) except -1:
        cdef EighOptions* options = <EighOptions*>call.options
        cdef Py_ssize_t n = lengths[<int>SHORTER_SIDE], k = n
        if options.subset == BY_INDEX and n:
            if not 0 <= options.first <= options.last < n:
                raise ValueError(
                    f"Requested eigenvalue indices are not valid. Valid range is [0, {n - 1}] and start <= end, "
                    f"but start={options.first}, end={options.last} is given"
                )
            k = options.last - options.first + 1
        elif options.subset == BY_VALUE_TO_FIT:
            values = &call.operands[self.signature.inputs].layout
            k = min(values.shape[values.ndim - 1], n) if values.ndim else n
        lengths[<int>self.length_numbers["k"]] = k
        return 0

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef int width = job.kernels.width, reals = job.reals_per_element
        cdef Py_ssize_t n = stacks[0].rows
        cdef bint is_plain = not is_generalized(job) and eigh_options(job).subset == ALL_VALUES
        plan.nanoseconds = 30 + n * n * (8 + n * reals * reals * (1.0 if wants_vectors(job) else 0.2))
        if 2 * job.count > width or n <= ALWAYS_LANES_UP_TO:
            if plan_lanes(plan, job, stacks, LANES, eigh_scratch(job, n), False):
                job.lanes.groups = groups_that_take_turns(job, n)
                plan.nanoseconds, plan.multiple = plan.nanoseconds / width, width * job.lanes.groups
                return
        if is_plain and n <= TILED_UP_TO[wants_vectors(job)][job.double_precision]:
            plan.module, plan.room = <PyObject*>TILED, tiled_eigh_room(job, n)
        else:
            plan_lapack(plan, lapack_eigh, eigh_room(job, n), n >= THREADED_LAPACK_FROM)

    cdef dict describe_options(self, Call* call):
        cdef EighOptions* options = <EighOptions*>call.options
        return {"lower": options.lower, "check_finite": options.common.check_finite}


cdef list ROUTINES = [Eigh(i & 4, i & 2, i & 1) for i in range(8)]


cdef int check_driver(driver, bint generalized, bint subset) except -1:
    """Every driver solves the same problem, so a valid one changes nothing."""
    if driver not in DRIVERS:
        raise ValueError(f"driver {driver!r} is unknown. Possible values are None, {', '.join(DRIVERS)}")
    if driver.startswith("g") != generalized:
        raise ValueError(f"driver {driver!r} {'does not accept' if generalized else 'requires'} input b array")
    if subset and driver not in SUBSET_DRIVERS:
        raise ValueError(f"driver {driver!r} cannot compute subsets of eigenvalues")
    return 0


cdef int choose_subset(EighOptions* options, by_index, by_value, out, stream) except -1:
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested, but not both")
    if by_index is not None:
        options.subset, (options.first, options.last) = BY_INDEX, map(int, by_index)
        return 0
    options.subset, (options.low, options.high) = BY_VALUE if out is None else BY_VALUE_TO_FIT, by_value
    if not options.low < options.high:
        raise ValueError(
            "Requested eigenvalue bounds are not valid. Valid range is (-inf, inf) and low < high, "
            f"but low={options.low}, high={options.high} is given"
        )
    if stream is not None and out is None:
        raise TypeError("the number of eigenvalues in subset_by_value is not known in advance: with stream=, pass out=")
    return 0


cdef object without_padding(results, bint vectors):
    counts = np.count_nonzero(~np.isnan(np.asarray(results[0] if vectors else results)), axis=-1)
    fewest, most = (counts.min(), counts.max()) if counts.size else (0, 0)
    if fewest != most:
        raise ValueError(
            f"the matrices of the batch have from {fewest} to {most} eigenvalues within subset_by_value, "
            "so their results have no common shape"
        )
    return tuple([each[..., :most].copy() for each in results]) if vectors else results[..., :most].copy()


cdef inline object decompose(
    a, b, bint lower, bint vectors, problem_type, bint check_finite, by_index, by_value, driver,
    out, domain, stream, wait,
):
    cdef EighOptions options = EighOptions(CommonOptions(check_finite, False, False), lower, 1, ALL_VALUES, 0, 0, 0, 0)
    cdef bint generalized = b is not None, subset = by_index is not None or by_value is not None
    if generalized:
        if problem_type not in (1, 2, 3):
            raise ValueError(f'"type" keyword only accepts 1, 2, and 3, not {problem_type!r}')
        options.problem_type = int(problem_type)
    if subset:
        choose_subset(&options, by_index, by_value, out, stream)
    if driver is not None:
        check_driver(driver, generalized, subset)
    routine = <Eigh>ROUTINES[4 * generalized + 2 * subset + vectors]
    results = perform(routine, a, b, None, &options, out, domain, stream, wait)
    return without_padding(results, vectors) if options.subset == BY_VALUE else results


def eigh(
    a, b=None, *, lower=True, eigvals_only=False, overwrite_a=False, overwrite_b=False, type=1, check_finite=True,
    subset_by_index=None, subset_by_value=None, driver=None, out=None, domain=None, stream=None, wait=False,
):
    """The eigenvalues `w`, ascending, and eigenvectors `v`, as columns, of a Hermitian matrix or of each in a batch.

    In each eigenvector, the first entry of largest magnitude is real and positive.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    b : (..., n, n) array or buffer, optional
        A positive-definite matrix, for the generalized problem.
    lower : bool
        Whether the lower triangles are read, or the upper ones.
    eigvals_only : bool
        Whether to return `w` alone, instead of `(w, v)`.
    overwrite_a, overwrite_b : bool
        Accepted as in SciPy. The inputs are never overwritten.
    type : {1, 2, 3}
        With `b`, whether the problem is `a v = w b v`, `a b v = w v` or `b a v = w v`.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN. If not, such an `a` gives NaN.
    subset_by_index : (first, last), optional
        Keeps these eigenvalues, counted from 0, with both ends.
    subset_by_value : (low, high), optional
        Keeps the eigenvalues with `low < w <= high`. With `stream`, it needs an `out` of the right size.
    driver : str, optional
        Checked as in SciPy. It does not choose the method.

    Raises
    ------
    ValueError
        If a matrix is not square or not finite, if a subset or the driver is not valid, or if the matrices of a
        batch have different numbers of eigenvalues in `subset_by_value`.
    NotPositiveDefiniteError
        If `b` is not positive definite.
    numpy.linalg.LinAlgError
        If the iteration does not converge. Like the error above, it names the matrices.

    Examples
    --------
    >>> w, v = linalg.eigh([[2, 0], [0, 1]])
    >>> w.tolist(), v.tolist()
    ([1.0, 2.0], [[0.0, 1.0], [1.0, 0.0]])
    """
    return decompose(
        a, b, lower, not eigvals_only, type, check_finite, subset_by_index, subset_by_value, driver,
        out, domain, stream, wait,
    )


def eigvalsh(
    a, b=None, *, lower=True, overwrite_a=False, overwrite_b=False, type=1, check_finite=True,
    subset_by_index=None, subset_by_value=None, driver=None, out=None, domain=None, stream=None, wait=False,
):
    """The eigenvalues, ascending, of a Hermitian matrix or of each in a batch.

    Parameters
    ----------
    a : (..., n, n) array or buffer
    b : (..., n, n) array or buffer, optional
        A positive-definite matrix, for the generalized problem.
    lower : bool
        Whether the lower triangles are read, or the upper ones.
    overwrite_a, overwrite_b : bool
        Accepted as in SciPy. The inputs are never overwritten.
    type : {1, 2, 3}
        With `b`, whether the problem is `a v = w b v`, `a b v = w v` or `b a v = w v`.
    check_finite : bool
        Whether to refuse input that holds an infinity or NaN. If not, such an `a` gives NaN.
    subset_by_index : (first, last), optional
        Keeps these eigenvalues, counted from 0, with both ends.
    subset_by_value : (low, high), optional
        Keeps the eigenvalues with `low < w <= high`. With `stream`, it needs an `out` of the right size.
    driver : str, optional
        Checked as in SciPy. It does not choose the method.

    Raises
    ------
    ValueError
        If a matrix is not square or not finite, if a subset or the driver is not valid, or if the matrices of a
        batch have different numbers of eigenvalues in `subset_by_value`.
    NotPositiveDefiniteError
        If `b` is not positive definite.
    numpy.linalg.LinAlgError
        If the iteration does not converge. Like the error above, it names the matrices.

    Examples
    --------
    >>> linalg.eigvalsh([[2, 1], [1, 2]]).tolist()
    [1.0, 3.0]
    """
    return decompose(
        a, b, lower, False, type, check_finite, subset_by_index, subset_by_value, driver, out, domain, stream, wait
    )

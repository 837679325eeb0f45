"""`eigh`, `svd` and `qr` in cuSOLVER."""

import functools
import itertools

import numpy as np

from allocdom._gpu.kernels.arrays import fill_with
from allocdom._gpu.kernels.launching import ceil_div
from allocdom._gpu.kernels.linear_algebra import NOT_CONVERGED, name_qr_results
from allocdom._gpu.plan import Plan, Planner
from allocdom._gpu.region import Region
from allocdom.cuda import _constants as cu
from allocdom.cuda._bindings import library_function
from allocdom.cuda._libraries.calls import Library, Options, each

_DATA_TYPES = {"f": cu.CUDA_R_32F, "d": cu.CUDA_R_64F, "F": cu.CUDA_C_32F, "D": cu.CUDA_C_64F}
# The workspace grows with the batch, so one call takes no more than this.
_EIGH_MATRICES, _EIGH_ENTRIES = 256, 1 << 22


@functools.cache
def _default_parameters() -> int:
    parameters: int = library_function("cusolverDn.create_params")()
    return parameters


def _columns(matrices: Region, count: int) -> Region:
    return matrices._replace(shape=(*matrices.shape[:-1], count))


def _plan_eigh(plan: Plan, options: Options, a: Region, values: Region, vectors: Region | None = None) -> bool:
    library, n = Library(plan, options, a.shape[:-2], raises=True), a.shape[-1]
    work, count, codes = library.by_columns(a), library.count, library.new_codes()
    library.check_finite(work)
    found = plan.scratch(values.shape, np.finfo(plan.dtype).dtype)
    job = cu.CUSOLVER_EIG_MODE_NOVECTOR if vectors is None else cu.CUSOLVER_EIG_MODE_VECTOR
    triangle = cu.CUBLAS_FILL_MODE_LOWER if options["lower"] else cu.CUBLAS_FILL_MODE_UPPER
    function, matrix_type, value_type = "cusolverDn.xsyev_batched", *(_DATA_TYPES[x.dtype.char] for x in (work, found))
    head = _default_parameters(), job, triangle, n, matrix_type
    at_once = min(max(_EIGH_ENTRIES // n**2, 1), _EIGH_MATRICES)
    starts = zip(each(work, count), each(found, count), each(codes, count), strict=True)
    for first, (matrix, w, code) in itertools.islice(enumerate(starts), 0, None, at_once):
        taken = min(at_once, count - first)
        on_device, on_host = library.buffer_size(function, *head, 0, n, value_type, 0, matrix_type, taken)
        with plan.temporary_scratch():
            workspace = plan.scratch(ceil_div(on_device, 4), np.int32)
        plan.fill_zeros(workspace)  # cuSOLVER 11.7.1 gives wrong vectors otherwise.
        room = workspace, on_device, bytes(bytearray(on_host)), on_host
        library.call(function, *head, matrix, n, value_type, w, matrix_type, *room, code, taken)
    library.report_failures(codes, NOT_CONVERGED)
    plan.copy(values, found)
    if vectors is not None:
        library.fix_signs(work)
        plan.copy(vectors, work.mT)
    return True


def _plan_svd(plan: Plan, options: Options, a: Region, *results: Region) -> bool:
    """The results are the singular values, or u, they and vh."""
    if a.size == 0:
        return False
    u, values, vh = results if len(results) == 3 else (None, results[0], None)
    is_wide = a.shape[-2] < a.shape[-1]
    a = a.mT if is_wide else a  # cuSOLVER takes only tall matrices. The factors of a transpose swap.
    library, (*batch, m, n) = Library(plan, options, a.shape[:-2], raises=True), a.shape
    work, count, codes = library.by_columns(a), library.count, library.new_codes()
    library.check_finite(work)
    real = np.finfo(plan.dtype).dtype
    found, unconverged = plan.scratch(values.shape, real), plan.scratch(5 * n, real)
    width = 0 if u is None or vh is None else max(u.shape[-1], vh.shape[-2])
    job = ord("N" if width == 0 else "S" if width == n else "A")
    left = plan.scratch((*batch, width, m), plan.dtype)
    right = plan.scratch((*batch, 0 if u is None else n, n), plan.dtype)
    room = library.workspace("cusolverDn.?gesvd", m, n)
    for matrix, s, x, y, code in zip(*(each(part, count) for part in (work, found, left, right, codes)), strict=True):
        library.call("cusolverDn.?gesvd", job, job, m, n, matrix, m, s, x, m, y, n, *room, unconverged, code)
    library.report_failures(codes, NOT_CONVERGED)
    plan.copy(values, found)
    if u is not None and vh is not None:
        if is_wide:
            left, right = plan.packed(right.mT), plan.packed(left.mT)
        library.fix_signs(left, right)
        plan.copy(u, left.mT)
        plan.copy(vh, right.mT)
    return True


def _plan_qr(plan: Plan, options: Options, a: Region, *results: Region) -> bool:
    if a.size == 0 or options["pivoting"]:
        return False
    named, library = name_qr_results(options, results), Library(plan, options, a.shape[:-2], raises=False)
    (*batch, m, n), count, ignored = a.shape, library.count, library.new_codes()
    steps, width = min(m, n), named["unitary"].shape[-1] if "unitary" in named else 0
    work, scales = library.by_columns(a), plan.scratch((*batch, steps), plan.dtype)
    library.check_finite(work)
    room = library.workspace("cusolverDn.?geqrf", m, n, 0, m)
    for matrix, tau in zip(each(work, count), each(scales, count), strict=True):
        library.call("cusolverDn.?geqrf", m, n, matrix, m, tau, *room, ignored)
    if "reflectors" in named:
        plan.copy(named["reflectors"], work)
        plan.copy(named["scales"], scales)
    if "unitary" in named:
        q = plan.scratch((*batch, width, m), plan.dtype)
        if width > steps:
            fill_with(plan, q, 0)
        plan.copy(_columns(q.mT, steps), _columns(work.mT, steps))
        function = "cusolverDn.?ungqr" if library.is_complex else "cusolverDn.?orgqr"
        room = library.workspace(function, m, width, steps, 0, m, 0)
        for matrix, tau in zip(each(q, count), each(scales, count), strict=True):
            library.call(function, m, width, steps, matrix, m, tau, *room, ignored)
        plan.copy(named["unitary"], q.mT)
    library.keep_band(work, n, 0)
    plan.copy(named["upper"], _columns(work, named["upper"].shape[-2]).mT)
    return True


PLANNERS: dict[str, Planner] = {
    **dict.fromkeys(["eigh", "eigvalsh"], _plan_eigh),
    **dict.fromkeys(["svd", "svdvals"], _plan_svd),
    "qr": _plan_qr,
}

"""Cholesky, linear systems and determinants in cuSOLVER and cuBLAS, for orders past those of our own kernels."""

import numpy as np

from allocdom._gpu.kernels.arrays import fill_with
from allocdom._gpu.kernels.linear_algebra import fill_with_identities
from allocdom._gpu.plan import Plan, Planner, is_directly_usable
from allocdom._gpu.region import Region
from allocdom.cuda import _constants as cu
from allocdom.cuda._libraries.calls import Library, Options, each

_BANDS = {"diagonal": 0, "tridiagonal": 1}
_MIRRORS = {"symmetric": 1, "hermitian": -1}


# A batched call gives each matrix only a small part of the GPU, so a few large ones are better taken in turn.
def _batches_cholesky(count: int, n: int) -> bool:
    return count > max(1, n // 256)


def _batches_elimination(count: int, n: int) -> bool:
    return count > max(1, n // 32)


def _batches_substitution(count: int, n: int) -> bool:
    return count > (1 if n < 64 else 8)


def _triangle(lower: bool) -> int:
    return cu.CUBLAS_FILL_MODE_LOWER if lower else cu.CUBLAS_FILL_MODE_UPPER


def _factor_positive(library: Library, work: Region, lower: bool) -> Region:
    """In place. Returns LAPACK's codes."""
    n, count, codes = work.shape[-1], library.count, library.new_codes()
    if _batches_cholesky(count, n):
        library.call("cusolverDn.?potrf_batched", _triangle(lower), n, library.pointers(work), n, codes, count)
    else:
        room = library.workspace("cusolverDn.?potrf", _triangle(lower), n, 0, n)
        for matrix, code in zip(each(work, count), each(codes, count), strict=True):
            library.call("cusolverDn.?potrf", _triangle(lower), n, matrix, n, *room, code)
    library.check_diagonals(codes, work, has_codes=True)
    return codes


def _factor_general(library: Library, work: Region) -> Region:
    """In place. Returns the pivots."""
    n, count, ignored = work.shape[-1], library.count, library.new_codes()
    pivots = library.plan.scratch((count, n), np.int32)
    if _batches_elimination(count, n):
        library.call("cublas.?getrf_batched", n, library.pointers(work), n, pivots, ignored, count)
    else:
        room, _ = library.workspace("cusolverDn.?getrf", n, n, 0, n)
        for matrix, order in zip(each(work, count), each(pivots, count), strict=True):
            library.call("cusolverDn.?getrf", n, n, matrix, n, room, order, ignored)
    return pivots


def _plan_cholesky(plan: Plan, options: Options, a: Region, out: Region, info: Region | None = None) -> bool:
    library, n, lower = Library(plan, options, a.shape[:-2], raises=info is None), a.shape[-1], options["lower"]
    if not lower:  # cuSOLVER is fastest on the lower triangle, and the transpose of this factor is one.
        a, out = a.mT, out.mT
    work = out.mT if out.mT.packed and is_directly_usable(out, plan.dtype) else plan.scratch(out.shape, plan.dtype)
    plan.copy(work, a.mT)
    library.check_finite(work)
    codes = _factor_positive(library, work, lower=True)
    library.keep_band(work, 0, n, codes)
    plan.copy(out.mT, work)
    if info is not None:
        plan.copy(info, codes)
    return True


def _substitute(library: Library, a: Region, x: Region, lower: bool, operation: int, unit: bool = False) -> None:
    n, count, diagonal = a.shape[-1], library.count, cu.CUBLAS_DIAG_UNIT if unit else cu.CUBLAS_DIAG_NON_UNIT
    head = cu.CUBLAS_SIDE_LEFT, _triangle(lower), operation, diagonal, n, x.shape[-2], library.scalar(1)
    if _batches_substitution(count, n):
        library.call("cublas.?trsm_batched", *head, library.pointers(a), n, library.pointers(x), n, count)
    else:
        for matrix, sides in zip(each(a, count), each(x, count), strict=True):
            library.call("cublas.?trsm", *head, matrix, n, sides, n)


def _solve_general(library: Library, a: Region, x: Region) -> None:
    n, columns, count, pivots = a.shape[-1], x.shape[-2], library.count, _factor_general(library, a)
    if _batches_elimination(count, n):
        host_code = bytes(bytearray(4))  # a new object, because the library writes 0 into it
        matrices, sides = library.pointers(a), library.pointers(x)
        library.call(
            "cublas.?getrs_batched", cu.CUBLAS_OP_N, n, columns, matrices, n, pivots, sides, n, host_code, count
        )
    else:
        ignored = library.new_codes()
        for matrix, sides, order in zip(each(a, count), each(x, count), each(pivots, count), strict=True):
            library.call("cusolverDn.?getrs", cu.CUBLAS_OP_N, n, columns, matrix, n, order, sides, n, ignored)


def _identities(plan: Plan, shape: tuple[int, ...]) -> Region:
    result = plan.scratch(shape, plan.dtype)
    fill_with_identities(plan, result)
    return result


def _plan_solve(
    plan: Plan, options: Options, a: Region, b: Region | None, out: Region, info: Region | None = None
) -> bool:
    if b is not None and b.ndim == 1:
        b, out = b.with_axis(0), out.with_axis(0)
    if out.size == 0:
        return info is None or fill_with(plan, info, 0)
    library, n = Library(plan, options, out.shape[:-2], raises=info is None), a.shape[-1]
    method, structure, lower = options["method"], options["structure"], options["lower"]
    a = a.broadcast_to(out.shape[:-2] + a.shape[-2:])
    operation = cu.CUBLAS_OP_C if options["transposition"] == 2 else cu.CUBLAS_OP_N
    if options["transposition"] == 1:
        a, lower = a.mT, not lower
    is_only_read = method in ("triangular", "factored")
    if is_only_read and a.packed and not library.is_complex:  # As it lies, the library sees its transpose.
        a, lower = a.mT, not lower
        operation = cu.CUBLAS_OP_T if operation == cu.CUBLAS_OP_N else cu.CUBLAS_OP_N
    a = plan.packed(a.mT, plan.dtype, private=not is_only_read)
    x = _identities(plan, out.shape) if b is None else library.by_columns(b.broadcast_to(out.shape))
    library.check_finite(a)
    if b is not None:
        library.check_finite(x)

    codes = _factor_positive(library, a, lower) if method == "positive" else library.new_codes()
    if method == "general":
        if structure in _BANDS:
            library.keep_band(a, _BANDS[structure], _BANDS[structure])
        elif structure in _MIRRORS:
            library.keep_band(a, 0 if lower else n, n if lower else 0, mirror=_MIRRORS[structure])
        _solve_general(library, a, x)
    elif method == "triangular":
        _substitute(library, a, x, lower, operation, options["unit_diagonal"])
    else:
        for step in (cu.CUBLAS_OP_N, cu.CUBLAS_OP_C) if lower else (cu.CUBLAS_OP_C, cu.CUBLAS_OP_N):
            _substitute(library, a, x, lower, step)
    if method != "positive" and not options["unit_diagonal"]:
        library.check_diagonals(codes, a, has_codes=False)
    if info is not None:
        library.keep_band(x, x.shape[-2], n, codes)
        plan.copy(info, codes)
    plan.copy(out, x.mT)
    return True


def _plan_inverse(plan: Plan, options: Options, a: Region, out: Region, info: Region | None = None) -> bool:
    return _plan_solve(plan, options, a, None, out, info)


def _plan_determinant(plan: Plan, options: Options, a: Region, out: Region, logarithm: Region | None = None) -> bool:
    """With a `logarithm`, `out` is the sign."""
    library = Library(plan, options, a.shape[:-2], raises=False)
    work = library.by_columns(a)
    library.check_finite(work)
    pivots, results = _factor_general(library, work), plan.scratch(out.shape, "D" if library.is_complex else "d")
    logarithms = None if logarithm is None else plan.scratch(out.shape, "d")
    library.helper("determinants", library.count, results, logarithms, work, pivots, a.shape[-1], library.count)
    plan.copy(out, results)
    if logarithm is not None and logarithms is not None:
        plan.copy(logarithm, logarithms)
    return True


PLANNERS: dict[str, Planner] = {
    **dict.fromkeys(["cholesky", "cholesky_ex", "cho_factor"], _plan_cholesky),
    **dict.fromkeys(["solve", "solve_ex", "solve_triangular", "cho_solve"], _plan_solve),
    **dict.fromkeys(["inv", "inv_ex"], _plan_inverse),
    **dict.fromkeys(["det", "slogdet"], _plan_determinant),
}

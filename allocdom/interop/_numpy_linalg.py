"""`numpy.linalg` on buffers: our kernels, with NumPy's arguments, dtypes and results.

A routine here takes only the ordinary calls. For the rest it gives NotImplemented, and NumPy's own function is called
through the gate. That includes every call that fails, so errors and the treatment of NaN are NumPy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, QRResult, SVDResult

from allocdom import linalg
from allocdom._core.numpy.results import as_scalar
from allocdom._core.objects.buffer import Buffer
from allocdom.linalg._failures import raises_warnings
from allocdom.linalg._near_singular import any_tiny_pivot

type Routine = Callable[..., Any]

ROUTINES: dict[str, Routine] = {}

# `numpy.linalg` computes in double precision, and rounds its results if all its operands were single.
_WIDER = dict.fromkeys("?bBhHiIlLqQf", np.dtype("d")) | {"F": np.dtype("D")}
_NARROWER = {"d": np.dtype("f"), "D": np.dtype("F")}
_EPSILON = float(np.finfo(float).eps)


def _in_double(operand: Any) -> Any:
    """None if it is left to NumPy."""
    if (not isinstance(operand, Buffer) and type(operand) is not np.ndarray) or operand.size == 0:
        return None
    if operand.dtype.char in "dD":
        return operand
    return operand.astype(_WIDER[operand.dtype.char]) if operand.dtype.char in _WIDER else None


def _finished(result: Any, is_single: bool) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [_finished(each, is_single) for each in result])
    if is_single and result.dtype.char in _NARROWER:
        result = result.astype(_NARROWER[result.dtype.char])
    return as_scalar(result)


def _serves(function: Routine, operands: int = 1) -> Callable[[Routine], Routine]:
    """Registers a routine for a function whose first parameters are matrices. It gets them in double precision."""

    def register(routine: Routine) -> Routine:
        def call(*args: Any, **kwargs: Any) -> Any:
            a = _in_double(args[0])
            if a is None or a.ndim < 2:
                return NotImplemented
            is_single = args[0].dtype.char in "fF"
            try:
                if operands == 1:
                    result = routine(a, *args[1:], **kwargs)
                elif len(args) > 1 and (b := _in_double(args[1])) is not None:
                    result, is_single = routine(a, b, *args[2:], **kwargs), is_single and args[1].dtype.char in "fF"
                else:
                    return NotImplemented
            except ValueError:  # LinAlgError is one.
                return NotImplemented
            return result if result is NotImplemented else _finished(result, is_single)

        ROUTINES[function.__name__] = call
        return routine

    return register


def _unless_ill_conditioned(routine: Routine, *operands: Any) -> Any:
    """NumPy never warns of a poor condition, but it may find the matrix singular."""
    token = raises_warnings.set(True)
    try:
        return routine(*operands, assume_a="gen")
    except Warning:
        return NotImplemented
    finally:
        raises_warnings.reset(token)


def _has_rows_of(b: Any, a: Any) -> bool:
    return bool(b.ndim and b.shape[-2 if b.ndim > 1 else 0] == a.shape[-2])


@_serves(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    factors = linalg.cholesky(a, not upper)
    return NotImplemented if any_tiny_pivot(a.export(), factors.export()) else factors


@_serves(np.linalg.solve, 2)
def _solve(a: Any, b: Any) -> Any:
    return _unless_ill_conditioned(linalg.solve, a, b) if _has_rows_of(b, a) else NotImplemented


@_serves(np.linalg.inv)
def _inv(a: Any) -> Any:
    return _unless_ill_conditioned(linalg.inv, a)


@_serves(np.linalg.det)
def _det(a: Any) -> Any:
    return linalg.det(a)


@_serves(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    result = linalg.slogdet(a)  # It lets NaN through, but gives it another sign than NumPy does.
    return result if (result[1] < np.inf).all() else NotImplemented


@_serves(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*linalg.eigh(a, lower=UPLO == "L")) if UPLO in ("L", "U") else NotImplemented


@_serves(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return linalg.eigvalsh(a, lower=UPLO == "L") if UPLO in ("L", "U") else NotImplemented


@_serves(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return NotImplemented
    return SVDResult(*linalg.svd(a, full_matrices)) if compute_uv else linalg.svdvals(a)


@_serves(np.linalg.svdvals)
def _svdvals(a: Any) -> Any:
    return linalg.svdvals(a)


@_serves(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, **tolerance: Any) -> Any:
    cutoff = tolerance.get("rtol", 1e-15) if rcond is None else rcond
    if hermitian or not isinstance(cutoff, float) or (tolerance and rcond is not None):
        return NotImplemented
    return linalg.pinv(a, rtol=cutoff)


@_serves(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "r":
        (r,) = linalg.qr(a, mode="r")
        return r if a.shape[-2] <= a.shape[-1] else r[..., : a.shape[-1], :].copy()
    if mode in ("reduced", "complete"):
        return QRResult(*linalg.qr(a, mode="economic" if mode == "reduced" else "full"))
    return NotImplemented


@_serves(np.linalg.lstsq, 2)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    cutoff = _EPSILON * max(a.shape) if rcond is None else rcond
    if a.ndim > 2 or b.ndim > 2 or not _has_rows_of(b, a) or not (isinstance(cutoff, float) and 0 < cutoff < 1):
        return NotImplemented
    solution, residues, rank, singular_values = linalg.lstsq(a, b, cutoff)
    has_residues = int(rank) == a.shape[1] < a.shape[0]
    residues = residues.real.flatten() if has_residues else singular_values[:0].copy()
    return solution, residues, rank.astype(np.int32), singular_values


@_serves(np.linalg.cond)
def _cond(a: Any, p: Any = None) -> Any:
    if p not in (None, 2):
        return NotImplemented
    values = linalg.svdvals(a)
    with np.errstate(all="ignore"):
        return np.where(values[..., :1] > 0, values[..., :1] / values[..., -1:], np.inf)[..., 0]

"""The errors and warnings of linear algebra, made from LAPACK's code for each matrix."""

import warnings
from contextvars import ContextVar

import numpy as np

from allocdom._core.base.loading import load
from allocdom._core.base.typing import Array
from allocdom.errors import NotPositiveDefiniteError, SingularMatrixError

_NAMED = 8
# Set while we stand in for NumPy or SciPy, which then gets the call and gives its own warning or error.
raises_warnings = ContextVar("raises_warnings", default=False)


def _subject(codes: Array) -> str:
    if codes.ndim == 0:
        return "the matrix is"
    failed = np.argwhere(codes)
    names = [str(index[0] if codes.ndim == 1 else tuple(index)) for index in failed[:_NAMED].tolist()]
    if len(failed) == 1:
        return f"matrix {names[0]} of the batch is"
    rest = f" and {len(failed) - len(names)} more" if len(failed) > len(names) else ""
    return f"matrices {', '.join(names)}{rest} of the batch are"


def nonfinite_error(name: str) -> Exception:
    return ValueError(f"{name}: array must not contain infs or NaNs")


def not_positive_definite(name: str, codes: Array, problem: str = "not positive definite") -> Exception:
    order = codes[codes != 0].flat[0]
    return NotPositiveDefiniteError(
        f"{name}: {_subject(codes)} {problem}, first at the leading minor of order {order}. "
        f"(Internal potrf return info = {order}.)",  # Programs written for SciPy match these words.
        info=codes,
    )


def singular_or_not_positive(name: str, codes: Array) -> Exception:
    return not_positive_definite(name, codes, "singular or not positive definite")


def singular(name: str, codes: Array) -> Exception:
    pivot = codes[codes != 0].flat[0] - 1
    return SingularMatrixError(f"{name}: {_subject(codes)} singular: pivot {pivot} is zero or NaN", info=codes)


def bad_pivots(name: str, codes: Array) -> Exception:
    row = codes[codes != 0].flat[0] - 1
    return ValueError(f"{name}: {_subject(codes)} not from lu_factor: piv[{row}] is out of range")


def not_converged(name: str, codes: Array) -> Exception:
    return np.linalg.LinAlgError(f"{name} did not converge: {_subject(codes)} unsolved. Look for NaN or an infinity.")


def wrong_eigenvalue_count(name: str, codes: Array) -> Exception:
    return ValueError(f"{name}: {_subject(codes)} unfit for out, with more or fewer eigenvalues in subset_by_value")


def _warn(message: str) -> None:
    if raises_warnings.get():
        raise Warning(message)
    warnings.warn(load("scipy.linalg").LinAlgWarning(message), stacklevel=3)


def warn_ill_conditioned(name: str, codes: Array) -> None:
    _warn(f"An ill-conditioned matrix detected in {name}: {_subject(codes < 0)} singular to working precision")


def warn_zero_pivot(name: str, codes: Array) -> None:
    number = -codes[codes < 0].flat[0]
    _warn(f"Diagonal number {number} is exactly zero. Singular matrix. ({name}: {_subject(codes)} singular.)")

"""The errors and warnings of linear algebra, made from LAPACK's code for each matrix."""

import warnings
from typing import Any

import numpy as np

from allocdom._core.base.loading import load
from allocdom._core.base.typing import Array
from allocdom.errors import NotPositiveDefiniteError, SingularMatrixError

_NAMED = 8
_DOUBTFUL = -1  # as in kernels.pxd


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


def singular_error(name: str, codes: Array, positive: bool = False) -> Exception:
    codes = np.asarray(codes)
    if positive:
        return not_positive_definite(name, codes, "singular or not positive definite")
    pivot = codes[codes != 0].flat[0] - 1
    return SingularMatrixError(f"{name}: {_subject(codes)} singular: pivot {pivot} is zero or NaN", info=codes)


def warn_if_ill_conditioned(name: str, codes: Array, a: Array | None, lower: bool | None, dtype: np.dtype[Any]) -> None:
    """Looks closely at the matrices that a kernel had doubts about, if they still exist."""
    ill = np.array(codes < 0)
    doubtful = codes == _DOUBTFUL
    if a is not None and doubtful.any():
        matrices = np.broadcast_to(a, codes.shape + a.shape[-2:])[doubtful].astype(np.result_type(dtype, float))
        if lower is not None:
            triangle = np.tril(matrices if lower else matrices.conj().mT)
            matrices = triangle + np.tril(triangle, -1).conj().mT
        ill[doubtful] = ~(np.linalg.cond(matrices, 1).real < 1 / np.finfo(dtype).eps)
    if ill.any():
        message = f"An ill-conditioned matrix detected in {name}: {_subject(ill)} singular to working precision"
        warnings.warn(message, load("scipy.linalg").LinAlgWarning, stacklevel=2)

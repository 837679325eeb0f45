"""Faster ways to SciPy's results, for the routines in which NumPy is ahead of it.

Each gets a call whose arrays are ordinary and finite. It gives NotImplemented if SciPy should have the call after all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from allocdom.linalg._eigh import eigh
from allocdom.linalg._matmul import matmul


def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is None or type(a) is not np.ndarray:
        return NotImplemented
    if ord in (None, 2) and a.ndim and axis in (-1, a.ndim - 1) and not keepdims:
        return np.sqrt(np.vecdot(a, a).real)
    if ord in (1, np.inf) and a.ndim > 1 and axis == (-2, -1) and not keepdims:
        return np.maximum.reduce(np.add.reduce(np.abs(a), -2 if ord == 1 else -1), -1)
    return np.linalg.norm(a, ord, axis, keepdims)


def _pinvh(a: Any, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False) -> Any:
    if type(a) is not np.ndarray or a.ndim < 2 or a.shape[-1] != a.shape[-2] or return_rank:
        return NotImplemented
    atol, rtol = atol or 0.0, a.shape[-1] * np.finfo(a.dtype).eps if rtol is None else rtol
    if atol < 0 or rtol < 0:
        return NotImplemented
    values, vectors = eigh(a, lower=lower, check_finite=False)
    sizes = np.abs(values)
    is_kept = sizes > atol + rtol * sizes.max(-1, keepdims=True)
    inverses = np.divide(1, values, out=np.zeros_like(values), where=is_kept)
    return matmul(vectors * inverses[..., None, :], vectors.conj().mT)


SHORTCUTS: dict[str, Callable[..., Any]] = {"norm": _norm, "pinvh": _pinvh}

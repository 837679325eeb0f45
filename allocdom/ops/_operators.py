"""What a buffer's operators and `__array_ufunc__` call."""

import functools
from typing import Any

import numpy as np

from allocdom._core.buffer import operators
from allocdom._core.guarded import Guarded
from allocdom.linalg import matmul
from allocdom.ops._arithmetic import add, divide, multiply, subtract

_OWN: dict[np.ufunc, Any] = {
    np.add: add,
    np.subtract: subtract,
    np.multiply: multiply,
    np.divide: divide,
    np.matmul: matmul,
}


@functools.lru_cache(512)
def _guarded_ufunc(ufunc: np.ufunc, method: str) -> Guarded:
    return Guarded(ufunc if method == "__call__" else getattr(ufunc, method))


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = kwargs.pop("out", None)
    if out is not None and len(out) == 1:
        out = out[0]
    if method == "__call__" and not kwargs and ufunc in _OWN:
        return _OWN[ufunc](*inputs, out=out)
    return _guarded_ufunc(ufunc, method)(*inputs, out=out, **kwargs)


def register() -> None:
    operators.update({ufunc.__name__: function for ufunc, function in _OWN.items()}, ufunc=apply_ufunc)

"""Finds the shapes and dtypes of a function's results by calling it on tiny operands."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from allocdom._core.base.typing import Array


class Rehearsal:
    """Shrinks each distinct length to a distinct small one, keeping their order, and maps the results' back."""

    def __init__(self, operands: list[Any]) -> None:
        lengths = sorted({length for operand in operands for length in operand.shape} | {0, 1})
        self._small = {length: rank for rank, length in enumerate(lengths)}
        self._real = dict(enumerate(lengths))
        self.stand_ins = [self._stand_in(operand) for operand in operands]

    def _stand_in(self, operand: Any) -> Array:
        shape = [self._small[length] for length in operand.shape]
        if len(shape) < 2:
            return np.ones(shape, operand.dtype)
        return np.broadcast_to(np.eye(shape[-2], shape[-1]), shape).astype(operand.dtype)

    def perform(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)

    def real_shape(self, result: Array) -> tuple[int, ...]:
        if not set(result.shape) <= set(self._real):
            raise TypeError("with these arguments the result's shape is not known in advance: pass out=")
        return tuple(self._real[length] for length in result.shape)

"""Searching, joining and splitting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from allocdom._core.buffer import Buffer
from allocdom._core.guarded import Guarded

_argmax = Guarded(np.argmax, rehearsed=True)
_concatenate = Guarded(np.concatenate)
_split = Guarded(np.split)


def _home(operands: Sequence[Any], gate: dict[str, Any]) -> tuple[Any, str | None]:
    """The acting domain and the kind that the gate would give a result."""
    buffers = [operand for operand in operands if isinstance(operand, Buffer)]
    deepest = max((buffer.domain for buffer in buffers), key=lambda domain: domain.depth, default=None)
    domain = gate.get("domain") or deepest
    if domain is None:
        raise TypeError("with stream=, a buffer or domain= is needed to hold the result")
    return domain, buffers[0].kind if buffers else "host"


def _hollow(operand: Any, dtype: Any) -> Any:
    """An array of the operand's shape that has no memory."""
    return np.broadcast_to(np.empty((), dtype), np.shape(operand))


def argmax(a: ArrayLike, axis: int | None = None, out: Any = None, **options: Any) -> Any:
    """The index of the largest element, as `numpy.argmax` gives it.

    >>> ops.argmax(buf, axis=1).numpy()
    array([0, 1])
    """
    return _argmax(a, axis, out=out, **options)


def concatenate(arrays: Sequence[ArrayLike], axis: int | None = 0, out: Any = None, **options: Any) -> Any:
    """Joins buffers and arrays along an axis, as `numpy.concatenate` does.

    >>> ops.concatenate([buf, buf]).shape
    (4, 2)
    """
    arrays = list(arrays)
    if out is None and options.get("stream") is not None:
        domain, kind = _home(arrays, options)
        shape = np.concatenate([_hollow(array, []) for array in arrays], axis).shape
        dtype = options.pop("dtype", None) or np.result_type(
            *[getattr(a, "dtype", None) or np.asarray(a) for a in arrays]
        )
        out = domain.empty(shape, dtype, kind=kind)
    return _concatenate(arrays, axis, out=out, **options)


def split(ary: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0, **gate: Any) -> Any:
    """Copies of the parts that `numpy.split` gives. For views, slice the buffer.

    >>> [part.shape for part in ops.split(buf, 2)]
    [(1, 2), (1, 2)]
    """
    if gate.get("out") is None and gate.get("stream") is not None:
        ary = ary if isinstance(ary, Buffer) else np.asarray(ary)
        domain, kind = _home([ary], gate)
        parts = np.split(_hollow(ary, bool), indices_or_sections, axis)
        gate["out"] = [domain.empty(part.shape, ary.dtype, kind=kind) for part in parts]
    parts = _split(ary, indices_or_sections, axis, **gate)
    return [part.copy() if isinstance(part, np.ndarray) and gate.get("out") is None else part for part in parts]

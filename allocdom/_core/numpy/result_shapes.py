"""The shapes and dtypes of NumPy's results, from those of the operands alone. A call on a stream needs them at once."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

type Lengths = tuple[int, ...]


class Planned:
    """A result that has yet to be computed."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)


class UnknownShape(Exception):
    """With these arguments, only running the function tells its results' shapes or dtypes."""


def shaped(operand: Any) -> Any:
    """Something with the operand's `shape` and `dtype`. A buffer is not read."""
    return operand if isinstance(getattr(operand, "dtype", None), np.dtype) else np.asarray(operand)


def match_cores(cores: Sequence[Sequence[str]], shapes: Sequence[Lengths]) -> tuple[Lengths, dict[str, int]]:
    """Matches the last axes of each shape with their names, as a gufunc does. Returns the batch and the lengths.

    An operand with too few axes lacks those whose names end in "?".
    """
    lengths: dict[str, int] = {}
    batches = []
    for core, shape in zip(cores, shapes, strict=True):
        names = [name for name in core if len(shape) >= len(core) or not name.endswith("?")]
        if len(shape) < len(names):
            raise ValueError(f"an operand of shape {shape} needs at least {len(names)} axes")
        batches.append(shape[: len(shape) - len(names)])
        for name, length in zip(names, shape[len(shape) - len(names) :], strict=True):
            if lengths.setdefault(name, int(name) if name.isdigit() else length) != length:
                wanted = ", ".join(f"({', '.join(each)})" for each in cores)
                raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not match {wanted} in their last axes")
    return np.broadcast_shapes(*batches), lengths


def rule_for(function: Any) -> Callable[..., Any] | None:
    """A function of the same arguments that gives a `Planned` in the place of each result."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return functools.partial(_call if function.signature is None else _generalized_call, function)
    if isinstance(owner, np.ufunc) and function.__name__ in _METHODS:
        return functools.partial(_METHODS[function.__name__], owner)
    return _search if function is np.argmax or function is np.argmin else None


def _output_dtypes(ufunc: Any, inputs: Sequence[Any], dtype: Any = None, **options: Any) -> Sequence[Any]:
    if len(inputs) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} inputs, not {len(inputs)}: with stream=, pass out=")
    # Python's numbers adapt to the other operands' dtypes.
    given = [type(each) if type(each) in (int, float, complex) else shaped(each).dtype for each in inputs]
    chosen = {key: options[key] for key in ("signature", "casting") if key in options}
    if dtype is not None:
        chosen["signature"] = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **chosen)[ufunc.nin :]  # type: ignore[no-any-return]


def _outputs(shapes: Sequence[Sequence[int]], dtypes: Sequence[Any]) -> Any:
    planned = tuple(map(Planned, shapes, dtypes))
    return planned[0] if len(planned) == 1 else planned


def _call(ufunc: Any, /, *inputs: Any, where: Any = True, **options: Any) -> Any:
    shape = np.broadcast_shapes(*(shaped(each).shape for each in (*inputs, where)))
    return _outputs([shape] * ufunc.nout, _output_dtypes(ufunc, inputs, **options))


def _generalized_call(
    ufunc: Any, /, *inputs: Any, axes: Any = None, axis: Any = None, keepdims: bool = False, **options: Any
) -> Any:
    dtypes = _output_dtypes(ufunc, inputs, **options)
    cores = [re.findall(r"\w+\??", core) for core in re.findall(r"\((.*?)\)", ufunc.signature)]
    if axis is not None:
        axes = [(axis,) if core or keepdims else () for core in cores]
    places = [*(axes or ()), *[None] * len(cores)]  # for each operand, where its core axes are, if not last
    shapes = [shaped(each).shape for each in inputs]
    for number, shape in enumerate(shapes):
        moved = () if (place := places[number]) is None else normalize_axis_tuple(place, len(shape))
        shapes[number] = (*(length for at, length in enumerate(shape) if at not in moved), *(shape[at] for at in moved))
    batch, lengths = match_cores(cores[: ufunc.nin], shapes)

    results = []
    for core, place in zip(cores[ufunc.nin :], places[ufunc.nin :], strict=False):
        present = [name for name in core if name in lengths or not name.endswith("?")]
        if not all(name in lengths or name.isdigit() for name in present):
            raise UnknownShape
        ends = [1] * len(cores[0]) if keepdims else [int(lengths.get(name, name)) for name in present]
        result = [*batch, *ends] if place is None else list(batch)
        if place is not None:
            for at, length in sorted(zip(normalize_axis_tuple(place, len(batch) + len(ends)), ends, strict=True)):
                result.insert(at, length)
        results.append(result)
    return _outputs(results, dtypes)


def reduced(shape: Lengths, axis: Any, keepdims: bool) -> Lengths:
    if not shape and axis in (0, -1):  # NumPy lets these stand for the one element of a scalar.
        return ()
    axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape))
    return tuple(1 if at in axes else length for at, length in enumerate(shape) if keepdims or at not in axes)


def _reduction_dtype(ufunc: Any, array: Any, dtype: Any, out: Any) -> Any:
    if out is not None:
        raise UnknownShape
    signature = (None if dtype is None else np.dtype(dtype), None, None)
    return ufunc.resolve_dtypes(
        (None, shaped(array).dtype, None), signature=signature, casting="unsafe", reduction=True
    )[0]


def _reduce(
    ufunc: Any,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *_: Any,
    **__: Any,
) -> Planned:
    return Planned(reduced(shaped(array).shape, axis, keepdims), _reduction_dtype(ufunc, array, dtype, out))


def _accumulate(ufunc: Any, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Planned:
    return Planned(shaped(array).shape, _reduction_dtype(ufunc, array, dtype, out))


def _reduceat(ufunc: Any, /, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Planned:
    shape = list(shaped(array).shape)
    shape[normalize_axis_index(axis, len(shape))] = shaped(indices).size
    return Planned(shape, _reduction_dtype(ufunc, array, dtype, out))


def _outer(ufunc: Any, a: Any, b: Any, /, **options: Any) -> Any:
    dtypes = _output_dtypes(ufunc, [shaped(a), shaped(b)], **options)
    return _outputs([shaped(a).shape + shaped(b).shape] * ufunc.nout, dtypes)


def _search(a: Any, axis: Any = None, *, keepdims: bool = False) -> Planned:
    return Planned(reduced(shaped(a).shape, axis, keepdims), np.intp)


_METHODS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
    "outer": _outer,
    "at": lambda *arguments: None,
}

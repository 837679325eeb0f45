"""Recognises NumPy's functions, which respect a read-only array and keep no reference to it."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_DISPATCHER = type(np.concatenate)


def ufunc_of(function: object) -> np.ufunc | None:
    """The ufunc that it is, or that it is a method of."""
    owner = function.__self__ if isinstance(function, types.BuiltinMethodType) else function
    return owner if isinstance(owner, np.ufunc) else None


def _home_of(function: object) -> str:
    """The module that defines it, or "". A wrapper cannot pass for what it wraps, though it copies `__module__`."""
    if isinstance(function, _DISPATCHER):
        return _home_of(function.__wrapped__)  # type: ignore[attr-defined]
    if isinstance(function, types.FunctionType):
        return str(function.__globals__.get("__name__", ""))
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        return function.__objclass__.__module__
    return function.__module__ or "" if isinstance(function, types.BuiltinFunctionType) else ""


def is_numpys(function: object) -> bool:
    return ufunc_of(function) is not None or _home_of(function).partition(".")[0] == "numpy"


def is_callback(argument: object) -> bool:
    """Whether a known function could run unknown code through this argument."""
    names_dtype = isinstance(argument, type) and argument.__module__ in ("builtins", "numpy", "ml_dtypes")
    return callable(argument) and not names_dtype and not isinstance(argument, np.ufunc)


def parameters_of(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """The names of those that it takes by position, and of all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [], []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD], [
        each.name for each in parameters
    ]

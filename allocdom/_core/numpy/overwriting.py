"""Whether a function might write through a read-only array, as SciPy does when it is told to overwrite."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np


def _is_flag(name: object) -> bool:
    return isinstance(name, str) and name.startswith("overwrite_")


def _library(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def flag_positions(function: Callable[..., Any]) -> tuple[int, ...]:
    """Where the function takes its `overwrite_*` flags by position."""
    if isinstance(function, np.ufunc):
        return ()
    try:
        names = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return ()
    return tuple(position for position, name in enumerate(names) if _is_flag(name))


def _code_overwrites(code: types.CodeType, scope: dict[str, Any], seen: set[object]) -> bool:
    constants = [item for const in code.co_consts for item in (const if isinstance(const, tuple) else [const])]
    if any(map(_is_flag, constants)) or {"lapack", "blas"} & set(code.co_names):
        return True
    inner = (const for const in constants if isinstance(const, types.CodeType))
    used = (scope[name] for name in code.co_names + code.co_freevars if name in scope)
    return any(_code_overwrites(each, scope, seen) for each in inner) or any(may_overwrite(each, seen) for each in used)


def may_overwrite(function: object, seen: set[object] | None = None) -> bool:
    """Whether it might do so unasked: it is raw BLAS or LAPACK, or it sets such a flag itself."""
    seen = set() if seen is None else seen
    if type(function).__name__ == "fortran":
        return True
    if isinstance(function, functools.partial):
        return any(map(_is_flag, function.keywords)) or may_overwrite(function.func, seen)
    function = getattr(function, "__func__", function) if isinstance(function, types.MethodType) else function
    if not isinstance(function, types.FunctionType) or function in seen or _library(function) in ("numpy", "scipy"):
        return False
    seen.add(function)
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            scope[name] = cell.cell_contents
    return _code_overwrites(function.__code__, scope, seen)

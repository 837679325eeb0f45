"""The array API's namespace for buffers: NumPy's own, with each new array made in one domain.

Libraries often make an array without saying where, and then combine it with their input. So a buffer's namespace is
tied to its domain. All namespaces are equal, and it is left to the gate to say which domains may meet.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from allocdom._core.numpy.guarded import Guarded
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# NumPy does not look for buffers among the arguments of these.
_CREATE = frozenset(
    ["arange", "array", "empty", "eye", "fftfreq", "full", "identity", "ones", "rfftfreq", "tri", "zeros"]
)
_GIVE_NO_ARRAY = frozenset(["broadcast_shapes", "can_cast", "isdtype", "ndim", "result_type", "shape", "size"])
_SORT = frozenset({"sort", "argsort"})
_DISPATCHER = type(np.concatenate)

_guarded = functools.cache(Guarded)


def _has_buffer(values: Any) -> bool:
    return any(
        isinstance(value, Buffer) or (type(value) in (list, tuple) and value and isinstance(value[0], Buffer))
        for value in values
    )


def _check_device(domain: Domain, device: Any) -> None:
    if device not in (None, "cpu", 0, domain.device):
        raise ValueError(f"this namespace makes arrays on the host, not on device {device!r}")


def _call(domain: Domain, function: Callable[..., Any], /, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    _check_device(domain, device)
    if function.__name__ in _SORT:
        kwargs.setdefault("stable", None if "kind" in kwargs else True)
    if not _has_buffer(args):
        return _guarded(function)(*args, domain=domain, **kwargs)
    return (_guarded(function) if function.__name__ in _CREATE else function)(*args, **kwargs)


class _Functions(ModuleType):
    """The members of one of NumPy's modules."""

    def __init__(self, name: str, source: ModuleType, domain: Domain) -> None:
        super().__init__(name)
        self._source, self._domain = source, domain

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("_") else getattr(self._source, name, None)
        if name in ("linalg", "fft") and self._source is np:
            return _Functions(f"{self.__name__}.{name}", getattr(np, name), self._domain)
        if name in _GIVE_NO_ARRAY or isinstance(member, float) or (isinstance(member, type) and name != "ndarray"):
            return member
        if member is not None and (name in _CREATE or isinstance(member, np.ufunc | _DISPATCHER)):
            return functools.partial(_call, self._domain, member)
        raise AttributeError(f"the array namespace {self.__name__!r} has no attribute {name!r}")


class _Info:
    def __init__(self, domain: Domain) -> None:
        self._domain, self._numpys = domain, np.__array_namespace_info__()

    def capabilities(self) -> Any:
        return self._numpys.capabilities()

    def default_device(self) -> int:
        return 0

    def devices(self) -> tuple[int]:
        return (0,)

    def default_dtypes(self, *, device: Any = None) -> Any:
        return self._numpys.default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> Any:
        return self._numpys.dtypes(kind=kind)


class Namespace(_Functions):
    __array_api_version__ = _VERSIONS[-1]
    newaxis = None

    def __init__(self, domain: Domain) -> None:
        super().__init__("allocdom", np, domain)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Namespace)

    def __hash__(self) -> int:
        return hash(Namespace)

    def __repr__(self) -> str:
        return f"<array namespace of allocdom, for domain {self._domain.name!r}>"

    def __array_namespace_info__(self) -> _Info:
        return _Info(self._domain)

    def finfo(self, type: Any, /) -> Any:
        return np.finfo(type.dtype if isinstance(type, Buffer) else type)

    def iinfo(self, type: Any, /) -> Any:
        return np.iinfo(type.dtype if isinstance(type, Buffer) else type)

    def unique_values(self, x: Any, /) -> Any:
        """Sorted. The standard leaves the order open, but libraries rely on it."""
        return self.unique(x, equal_nan=False)

    def asarray(self, obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Buffer:
        """Anything but a buffer is copied, so that it is charged. With `copy=False` it is adopted."""
        _check_device(self._domain, device)
        if copy is False:
            obj = obj if isinstance(obj, Buffer) else self._domain.adopt(np.asarray(obj, copy=False))
            if dtype is not None and obj.dtype != dtype:
                raise ValueError(f"{obj.dtype} cannot become {np.dtype(dtype)} without a copy")
        if isinstance(obj, Buffer):
            return obj.astype(obj.dtype if dtype is None else dtype, copy=bool(copy))
        result = _guarded(np.array)(obj, dtype, domain=self._domain)
        if not isinstance(result, Buffer):
            raise TypeError(f"a buffer holds only numbers, and this {type(obj).__name__} gives dtype {result.dtype}")
        return result

    def from_dlpack(self, x: Any, /, *, device: Any = None, copy: bool | None = None) -> Buffer:
        _check_device(self._domain, device)
        adopted = self._domain.adopt(x)
        return adopted.to(domain=self._domain) if copy else adopted


def namespace_for(domain: Domain, api_version: str | None) -> Namespace:
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"version {api_version!r} of the array API is not supported: choose from {_VERSIONS}")
    return Namespace(domain)

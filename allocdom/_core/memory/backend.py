"""Back ends: the host, and each kind of accelerator. The core knows them only by what is registered here."""

import operator
from typing import Any, NamedTuple

from allocdom._core.base.loading import load

HOST_BACKEND = "cpu"


class DeviceInfo(NamedTuple):
    """The CPU, or one accelerator. `device=` takes `f"{type}:{index}"`.

    Attributes
    ----------
    type, index
        The back end's name, such as "cpu", and the device's number there.
    name : str
        The model.
    memory_total, memory_free : int
        Bytes.
    kinds : tuple of str
        The kinds of memory that it has.
    compute_capability : tuple of int, or None
        For NVIDIA's GPUs.
    simd : str or None
        For the CPU: the instruction set that our kernels use.

    Examples
    --------
    >>> ad.devices()[0].kinds
    ('host', 'shared')
    """

    type: str
    index: int  # type: ignore[assignment]
    name: str
    memory_total: int
    memory_free: int
    kinds: tuple[str, ...]
    compute_capability: tuple[int, int] | None = None
    simd: str | None = None


class Backend:
    """What the core asks of a back end. `name` is the one in `device=`, and `title` the one in messages."""

    name: str
    title: str

    def devices(self) -> list[DeviceInfo]:
        """Empty if there is no driver."""
        raise NotImplementedError

    def open_place(self, kind: str, index: int) -> Any:
        raise NotImplementedError

    def wrap_stream(self, stream: Any) -> Any:
        """Our stream for another library's."""
        raise NotImplementedError


class _Registration(NamedTuple):
    module: str
    stream_attributes: tuple[str, ...]


_registered: dict[str, _Registration] = {}


def register_backend(name: str, module: str, stream_attributes: tuple[str, ...] = ()) -> None:
    """The module is imported on first need, and has a `backend`. Its streams have one of the attributes.

    The first accelerator to be registered is the one whose devices a plain number names.
    """
    _registered[name] = _Registration(module, stream_attributes)


def backend_names() -> list[str]:
    return list(_registered)


def backend_named(name: str) -> Backend:
    backend: Backend = load(_registered[name].module).backend
    return backend


def _numbered_backend() -> str:
    return next(name for name in _registered if name != HOST_BACKEND)


def parse_device(device: Any) -> tuple[str, int]:
    """The back end's name and the device's number, from an int or from text such as "name:1"."""
    if not isinstance(device, str):
        name, index = _numbered_backend(), operator.index(device)
    else:
        name, colon, number = (part.strip() for part in device.lower().partition(":"))
        if name not in _registered or (colon and not number.isdecimal()):
            examples = ", ".join(f"'{known}:0'" for known in _registered if known != HOST_BACKEND)
            raise ValueError(f"device must be a number, or text such as {examples}, not {device!r}")
        index = int(number or 0)
    if index < 0:
        raise ValueError(f"there is no device {device!r}")
    return name, index


def device_label(name: str, index: int) -> int | str:
    """What `Buffer.device` gives."""
    return index if name in (HOST_BACKEND, _numbered_backend()) else f"{name}:{index}"


def wrap_foreign_stream(stream: object) -> Any:
    for name, registration in _registered.items():
        for attribute in registration.stream_attributes:
            if hasattr(stream, attribute):
                return backend_named(name).wrap_stream(stream)
    raise TypeError(f"stream must be allocdom's, or a GPU library's stream, not {type(stream).__name__}")

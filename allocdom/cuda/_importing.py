"""GPU memory that comes from other libraries."""

import ctypes
from typing import Any

import numpy as np

from allocdom._core.objects.adoption import adopt_strided
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain
from allocdom.cuda._driver import driver
from allocdom.cuda._stream import Stream
from allocdom.errors import CudaError

_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL = 2, 8, 9
_HOST_MEMORY = 1
_INVALID_VALUE = 1


def locate(address: int) -> tuple[str, int]:
    """The kind and the device of the memory at an address, as the driver knows them."""

    def attribute(number: int) -> int:
        value = ctypes.c_uint64()
        driver.cuPointerGetAttribute(ctypes.addressof(value), number, address)
        return value.value

    try:
        on_host = attribute(_MEMORY_TYPE) == _HOST_MEMORY
    except CudaError as error:
        if error.code != _INVALID_VALUE:
            raise
        raise ValueError(f"CUDA knows no memory at {address:#x}") from None
    return "managed" if attribute(_IS_MANAGED) else "pinned" if on_host else "device", attribute(_DEVICE_ORDINAL)


def adopt_array_interface(domain: Domain, source: Any) -> Buffer:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("a masked CUDA array cannot be adopted")
    (address, readonly), dtype = interface["data"], np.dtype(interface["typestr"])
    shape = tuple(interface["shape"])
    kind, device = locate(address) if 0 not in shape else ("device", 0)
    buffer = adopt_strided(domain, address, shape, interface.get("strides"), dtype, kind, device, readonly, source)
    # Producers before version 3 name no stream, and mostly work on the legacy one.
    handle = interface.get("stream") if interface["version"] >= 3 else 1
    if handle is not None:
        Stream.wrap(handle, device).follow(buffer)
    return buffer

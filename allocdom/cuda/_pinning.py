"""Host memory that is pinned where it lies."""

from typing import Any

import numpy as np

from allocdom._core.objects.adoption import adopt_strided
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain
from allocdom.cuda._driver import context_of, driver

_PORTABLE_AND_MAPPED, _READ_ONLY = 3, 8


class _Registration:
    def __init__(self, device: int, array: Any, address: int, nbytes: int) -> None:
        self.array, self.context, self.address = array, context_of(device), 0
        with self.context:
            driver.cuMemHostRegister(
                address, nbytes, _PORTABLE_AND_MAPPED | (0 if array.flags.writeable else _READ_ONLY)
            )
            self.address = address
            if driver.cuMemHostGetDevicePointer(address, 0) != address:
                raise BufferError("this GPU sees registered memory at another address: copy it to a pinned buffer")

    def __del__(self) -> None:
        if self.address:
            self.context.destroy(driver.cuMemHostUnregister, self.address, keep=self.array)


def pin(obj: Any, *, domain: Domain, device: int = 0) -> Buffer:
    """Pins existing host memory where it is, and adopts it as a "pinned" buffer. It is unpinned when that goes.

    >>> cuda.pin(np.zeros(1000), domain=dom).kind
    'pinned'
    """
    if isinstance(obj, Buffer):
        raise TypeError("a buffer keeps its kind: copy it with to('pinned')")
    array = np.asarray(obj if isinstance(obj, np.ndarray) else memoryview(obj))
    low, high = np.lib.array_utils.byte_bounds(array)
    keeper = _Registration(device, array, low, high - low) if array.size else array
    facts = array.ctypes.data, array.shape, array.strides, array.dtype, "pinned", device, not array.flags.writeable
    buffer = adopt_strided(domain, *facts, keeper)
    if buffer.kind != "pinned":
        raise ValueError("this memory already belongs to a host buffer: copy that with to('pinned')")
    return buffer

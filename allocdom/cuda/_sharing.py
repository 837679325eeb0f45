"""GPU memory that goes to other libraries, or comes from them."""

import ctypes
import weakref
from collections import deque
from typing import Any

import numpy as np

from allocdom._core.adoption import adopt_strided
from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.leases import Lease, lease_of
from allocdom.cuda._driver import context_of, driver
from allocdom.cuda._staging import service_stream
from allocdom.cuda._stream import Launch, Stream, add_collector
from allocdom.errors import CudaError

_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL = 2, 8, 9
_HOST_MEMORY = 1
_PORTABLE_AND_MAPPED, _READ_ONLY = 3, 8
_INVALID_VALUE = 1

# What consumers have let go of, by device. Their queued work may still use it.
_returned: deque[tuple[int, object]] = deque()
_interface_loans: dict[int, "Loan"] = {}  # by the id of the buffer
_fence_streams: dict[int, Stream] = {}


class Loan:
    """Keeps memory for a consumer, and after the consumer lets go, until the GPU has passed that point."""

    def __init__(self, device: int, keeper: object) -> None:
        # No driver call happens in the finalizer: it may run on any thread, and the consumer's stream may be gone.
        weakref.finalize(self, _returned.append, (device, keeper)).atexit = False


def _fence(device: int, keepers: list[object]) -> None:
    def launcher(launch: Launch) -> None:
        launch.kept.extend(keepers)
        if driver.cuCtxRecordEvent:
            launch.recorder = lambda event: driver.cuCtxRecordEvent(launch.stream.context.handle, event)
        else:
            driver.cuCtxSynchronize()

    if device not in _fence_streams:
        _fence_streams[device] = Stream(device, f"cuda-returns-{device}")
    _fence_streams[device].enqueue(launcher, None)


def _fence_returned(wait: bool) -> None:
    by_device: dict[int, list[object]] = {}
    while _returned:
        device, keeper = _returned.popleft()
        by_device.setdefault(device, []).append(keeper)
    for device, keepers in by_device.items():
        try:
            _fence(device, keepers)
        except RuntimeError:  # CUDA failed, or this is a forked child. The memory must stay.
            _returned.extend((device, keeper) for keeper in keepers)


add_collector(_fence_returned)


def _order(stream: Stream, buffer: Buffer) -> None:
    stream.enqueue(None, None, [buffer], [] if buffer.readonly else [buffer])


def lend(buffer: Buffer, consumer: int | None) -> Loan:
    """For DLPack: orders the consumer's stream after all work on the buffer. -1 asks for no order."""
    if consumer == 0 or not (consumer is None or consumer >= -1):
        raise ValueError(f"{consumer} is not a stream that DLPack allows for CUDA")
    lease: Lease = lease_of(buffer)
    if consumer != -1:
        _order(Stream.wrap(consumer or 1, buffer.device), buffer)
    return Loan(buffer.device, lease)


def array_interface(buffer: Buffer) -> dict[str, Any]:
    """`__cuda_array_interface__`. The consumer keeps the buffer object, so the loan lasts as long as that."""
    if buffer.dtype.kind == "V":
        raise TypeError(f"the CUDA array interface has no word for {buffer.dtype}: use DLPack")
    stream = service_stream(buffer.device)
    was_busy = buffer.busy
    _order(stream, buffer)
    if id(buffer) not in _interface_loans:
        _interface_loans[id(buffer)] = Loan(buffer.device, lease_of(buffer))
        weakref.finalize(buffer, _interface_loans.pop, id(buffer)).atexit = False
    return {
        "version": 3,
        "shape": buffer.shape,
        "strides": None if buffer.c_contiguous else buffer.strides,
        "typestr": buffer.dtype.str,
        "data": (buffer.address if buffer.size else 0, buffer.readonly),
        "stream": stream.handle if was_busy else None,
    }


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

"""GPU memory that goes to other libraries."""

import weakref
from collections import deque
from typing import Any

from allocdom._core.objects.buffer import Buffer
from allocdom._core.ownership.leases import Lease, lease_of
from allocdom.cuda._driver import driver
from allocdom.cuda._staging import service_stream
from allocdom.cuda._stream import Launch, Stream, add_collector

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

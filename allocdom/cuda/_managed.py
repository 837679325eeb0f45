"""Hints for managed memory. The driver widens them to whole pages."""

from allocdom._core.base.typing import AnyStream
from allocdom._core.objects.buffer import Buffer
from allocdom.cuda import _constants as cu
from allocdom.cuda._driver import driver
from allocdom.cuda._exchange import gpu
from allocdom.cuda._stream import Stream

ADVICE = {
    "read_mostly": cu.CU_MEM_ADVISE_SET_READ_MOSTLY,
    "unset_read_mostly": cu.CU_MEM_ADVISE_UNSET_READ_MOSTLY,
    "preferred_location": cu.CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
    "unset_preferred_location": cu.CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
    "accessed_by": cu.CU_MEM_ADVISE_SET_ACCESSED_BY,
    "unset_accessed_by": cu.CU_MEM_ADVISE_UNSET_ACCESSED_BY,
}


def _target(buffer: Buffer, location: int | str | None) -> tuple[int, int, int]:
    """The address, the size and the driver's number for the location."""
    if buffer.kind != "managed":
        raise ValueError(f"only managed memory takes hints, and this buffer is {buffer.kind}")
    if isinstance(location, str) and location.strip().lower() in ("host", "cpu"):
        number = cu.CU_DEVICE_CPU
    else:
        number = gpu(buffer.device if location is None else location).context.ordinal
    if buffer[...].size == 0:  # Taking the view refuses a freed buffer.
        return 0, 0, number
    reaches = [(length - 1) * stride for length, stride in zip(buffer.shape, buffer.strides, strict=True)]
    low = buffer.address + sum(min(reach, 0) for reach in reaches)
    return low, sum(map(abs, reaches)) + buffer.dtype.itemsize, number


def prefetch(buffer: Buffer, location: int | str | None, stream: AnyStream) -> None:
    address, nbytes, number = _target(buffer, location)
    queue = gpu(buffer.device).exchange_stream() if stream is None else Stream.wrap(stream)
    if nbytes:
        queue._enqueue(lambda: driver.cuMemPrefetchAsync(address, nbytes, number, queue._handle), [buffer])
    if stream is None:
        queue.synchronize()


def advise(buffer: Buffer, advice: str, location: int | str | None) -> None:
    address, nbytes, number = _target(buffer, location)
    if advice.strip().lower() not in ADVICE:
        raise ValueError(f"unknown advice {advice!r}: choose from {', '.join(ADVICE)}")
    if nbytes:
        with gpu(buffer.device).context:
            driver.cuMemAdvise(address, nbytes, ADVICE[advice.strip().lower()], number)

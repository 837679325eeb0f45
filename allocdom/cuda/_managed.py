"""Hints for managed memory. The driver widens them to whole pages."""

from allocdom._core.base.typing import AnyStream
from allocdom._core.objects.buffer import Buffer
from allocdom.cuda._driver import context_of, driver
from allocdom.cuda._region import Region
from allocdom.cuda._staging import service_stream
from allocdom.cuda._stream import Stream

_HOST = -1
ADVICE = {
    "read_mostly": 1,
    "unset_read_mostly": 2,
    "preferred_location": 3,
    "unset_preferred_location": 4,
    "accessed_by": 5,
    "unset_accessed_by": 6,
}


def _target(buffer: Buffer, location: int | str | None) -> tuple[int, int, int]:
    """The address, the size and the driver's number for the location."""
    if buffer.kind != "managed":
        raise ValueError(f"only managed memory takes hints, and this buffer is {buffer.kind}")
    if isinstance(location, str):
        if location.strip().lower() not in ("host", "cpu"):
            raise ValueError(f"the location must be a GPU's number or 'host', not {location!r}")
        number = _HOST
    else:
        number = context_of(buffer.device if location is None else location).ordinal
    return *Region.of(buffer[...]).span, number


def prefetch(buffer: Buffer, location: int | str | None, stream: AnyStream) -> None:
    address, nbytes, number = _target(buffer, location)
    queue = service_stream(buffer.device) if stream is None else Stream.wrap(stream)
    if nbytes:
        queue.enqueue(lambda _: driver.cuMemPrefetchAsync(address, nbytes, number, queue.handle), None, [buffer])
    if stream is None:
        queue.synchronize()


def advise(buffer: Buffer, advice: str, location: int | str | None) -> None:
    address, nbytes, number = _target(buffer, location)
    if advice.strip().lower() not in ADVICE:
        raise ValueError(f"unknown advice {advice!r}: choose from {', '.join(ADVICE)}")
    if nbytes:
        with context_of(buffer.device):
            driver.cuMemAdvise(address, nbytes, ADVICE[advice.strip().lower()], number)

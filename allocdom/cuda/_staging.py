"""Copies of any kind. Pageable memory goes through pinned blocks, because the driver would block on it."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from allocdom._core.objects.domain import Domain
from allocdom.cuda._copies import copy_region, fill_by_memset
from allocdom.cuda._event import Event
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch, Stream, await_downloads

CHUNK_BYTES = 4 << 20

# Blocking copies borrow at most two chunks from here, so that a domain at its limit can still be read.
staging_domain = Domain("cuda-staging")


@functools.cache
def service_stream(device: int) -> Stream:
    """For work that users queue on no stream of their own."""
    return Stream(device, f"cuda-service-{device}")


def _undo_broadcast(region: Region) -> Region:
    return region._replace(shape=tuple(n if s else 1 for n, s in zip(region.shape, region.strides, strict=True)))


def _upload(launch: Launch, target: Region, source: Region) -> None:
    source = _undo_broadcast(source)
    if source.size == 1 and fill_by_memset(launch, target, source.array().astype(target.dtype).tobytes()):
        return
    staged = launch.scratch(source.shape, target.dtype, "pinned")
    staged.array()[...] = source.array()
    copy_region(launch, target, staged)


def _download(launch: Launch, target: Region, source: Region) -> None:
    source = _undo_broadcast(source)
    staged = launch.scratch(source.shape, source.dtype, "pinned")
    copy_region(launch, staged, source)
    launch.finisher = lambda: np.copyto(target.array(), staged.array(), "unsafe")
    launch.download = target


def _launch_any(launch: Launch, target: Region, source: Region) -> None:
    if target.pageable and source.pageable:
        staged = launch.scratch(source.shape, source.dtype, "pinned")
        staged.array()[...] = source.array()
        source = staged
    if target.pageable:
        _download(launch, target, source)
    elif source.pageable:
        _upload(launch, target, source)
    else:
        copy_region(launch, target, source)


def launch_copy(launch: Launch, options: dict[str, Any], source: Region, target: Region) -> None:
    """`ad.copy` on a CUDA stream."""
    if source.pageable and source.size > 0:
        await_downloads(source)
    if target.size:
        _launch_any(launch, target, source.broadcast_to(target.shape))


def _in_memory_order(target: Region, source: Region) -> tuple[Region, Region]:
    """Both with the device side's slowest axis first, so that its chunks are contiguous."""
    guide = source if target.pageable else target
    order = sorted(range(len(guide.shape)), key=lambda axis: -abs(guide.strides[axis]))
    target, source = (
        r._replace(shape=tuple(r.shape[a] for a in order), strides=tuple(r.strides[a] for a in order))
        for r in (target, source)
    )
    return target, source


def _chunks(region: Region, most: int) -> Iterator[Region]:
    """Parts of at most `most` elements."""
    if region.size <= most:
        yield region
        return
    length, inner = region.shape[0], region.size // region.shape[0]
    rows = max(most // inner, 1)
    for start in range(0, length, rows):
        part = region._replace(address=region.address + start * region.strides[0])
        if inner > most:
            yield from _chunks(part._replace(shape=region.shape[1:], strides=region.strides[1:]), most)
        else:
            yield part._replace(shape=(min(rows, length - start), *region.shape[1:]))


def copy_and_wait(target: Region, source: Region, operands: list[object]) -> None:
    """`ad.copy` with no stream, where one side or both are device memory."""
    stream = service_stream((target if target.kind == "device" else source).device)
    source = source.broadcast_to(target.shape)
    pairs: Any = [(target, source)]
    if target.pageable or (source.pageable and _undo_broadcast(source).nbytes > CHUNK_BYTES):
        most = CHUNK_BYTES // max(target.dtype.itemsize, source.dtype.itemsize)
        pairs = zip(*[_chunks(region, most) for region in _in_memory_order(target, source)], strict=True)
    in_flight: deque[tuple[Launch, Event]] = deque()
    with stream.context:
        try:
            # The host fills or empties one chunk while the other crosses the bus.
            for pair in itertools.chain(pairs, [None, None]):
                if len(in_flight) == 2 or (pair is None and in_flight):
                    _complete(*in_flight[0])
                    in_flight.popleft()
                if pair is not None:
                    in_flight.append((Launch(stream, staging_domain), Event()))
                    _launch_any(in_flight[-1][0], *pair)
                    in_flight[-1][1].record(stream)
        finally:
            if in_flight:
                in_flight[0][0].kept.extend(operands)
                stream.abandon([launch for launch, _ in in_flight])


def _complete(launch: Launch, event: Event) -> None:
    event.synchronize()
    if launch.finisher is not None:
        launch.finisher()
    launch.kept.clear()

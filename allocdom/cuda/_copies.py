"""Copies between regions that a GPU can reach: as few driver calls as the strides allow."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from allocdom.cuda._driver import context_of, driver
from allocdom.cuda._kernel import launch_helper
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch
from allocdom.errors import AccessError

_UNIFIED = 4
_MAX_PITCH = 2**31 - 1
_KERNEL_AXES = 16
_WORDS = {8: "long long", 4: "int", 2: "short", 1: "char"}


class Axis(NamedTuple):
    length: int
    target: int
    source: int


def _simplify(axes: list[Axis]) -> list[Axis]:
    """Slowest first, with those merged that can be."""
    merged: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.length != 1), key=lambda axis: -abs(axis.target)):
        if merged and merged[-1][1:] == (axis.length * axis.target, axis.length * axis.source):
            axis = axis._replace(length=axis.length * merged.pop().length)
        merged.append(axis)
    return merged


def _axes(target: Region, source: Region) -> list[Axis]:
    return _simplify([Axis(*axis) for axis in zip(target.shape, target.strides, source.strides, strict=True)])


def _walk(launch: Launch, target: int, source: int, axes: list[Axis], **types: object) -> None:
    if len(axes) > _KERNEL_AXES:
        for i in range(axes[0].length):
            _walk(launch, target + i * axes[0].target, source + i * axes[0].source, axes[1:], **types)
        return
    count = math.prod(axis.length for axis in axes)
    columns = zip(*axes, *[(0, 0, 0)] * (_KERNEL_AXES - len(axes)), strict=True)
    walk = np.concatenate([[count, len(axes)], *columns], dtype=np.int64).tobytes()
    launch_helper(launch, "convert", count, target, source, walk, **types)


def _c_type(dtype: np.dtype[Any]) -> tuple[str, int]:
    if dtype.char in "fdFD":
        return "float" if dtype.char in "fF" else "double", 2 if dtype.kind == "c" else 1
    if dtype.kind in "biu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_WORDS[dtype.itemsize]}", 1
    raise TypeError(f"a CUDA stream cannot convert {dtype}: call astype() without stream= first")


def _convert(launch: Launch, target: Region, source: Region) -> None:
    (to, to_parts), (of, of_parts) = _c_type(target.dtype), _c_type(source.dtype)
    _walk(
        launch, target.address, source.address, _axes(target, source),
        TARGET=to, TARGET_PARTS=to_parts, SOURCE=of, SOURCE_PARTS=of_parts, TO_BOOL=int(target.dtype == bool),
    )  # fmt: skip


def _byte_axes(target: Region, source: Region) -> tuple[list[Axis], int]:
    """The axes left over, and the run of bytes that is contiguous in both."""
    axes, run = _axes(target, source), target.dtype.itemsize
    if axes and axes[-1][1:] == (run, run):
        run *= axes.pop().length
    return axes, run


def _move(launch: Launch, target: Region, source: Region) -> None:
    axes, run = _byte_axes(target, source)
    crosses_bus = (target.kind == "pinned") != (source.kind == "pinned")
    if not axes:
        driver.cuMemcpyAsync(target.address, source.address, run, launch.stream.handle)
    elif len(axes) == 1 and crosses_bus and all(run <= pitch <= _MAX_PITCH for pitch in axes[0][1:]):
        # Within a device, this call may refuse any pitch that the driver did not choose.
        sides = [(source.address, axes[0].source), (target.address, axes[0].target)]
        layout = b"".join(struct.pack("QQiQQQQ", 0, 0, _UNIFIED, 0, address, 0, pitch) for address, pitch in sides)
        driver.cuMemcpy2DAsync(layout + struct.pack("QQ", run, axes[0].length), launch.stream.handle)
    else:
        word = math.gcd(8, run, target.address, source.address, *[stride for axis in axes for stride in axis[1:]])
        _walk(
            launch, target.address, source.address, [*axes, Axis(run // word, word, word)],
            TARGET=_WORDS[word], TARGET_PARTS=1, SOURCE=_WORDS[word], SOURCE_PARTS=1, TO_BOOL=0,
        )  # fmt: skip


def _is_remote(launch: Launch, region: Region) -> bool:
    return region.kind == "device" and region.device != launch.stream.device


def _peer_copy(launch: Launch, target: Region, source: Region, nbytes: int) -> None:
    if target.kind == source.kind == "device":
        to, of = context_of(target.device).handle, context_of(source.device).handle
        driver.cuMemcpyPeerAsync(target.address, to, source.address, of, nbytes, launch.stream.handle)
    else:
        driver.cuMemcpyAsync(target.address, source.address, nbytes, launch.stream.handle)


def _copy_remote(launch: Launch, target: Region, source: Region) -> None:
    """A kernel cannot touch another GPU's memory, so only whole ranges travel."""
    axes, run = _byte_axes(target, source)
    if target.dtype == source.dtype and not axes:
        _peer_copy(launch, target, source, run)
    elif _is_remote(launch, source):
        low, nbytes = source.span
        local = launch.scratch(nbytes, np.uint8)
        _peer_copy(launch, local, source._replace(address=low), nbytes)
        copy_region(launch, target, source._replace(address=local.address + source.address - low, device=local.device))
    elif target.packed:
        _peer_copy(launch, target, packed_copy(launch, source, target.dtype), target.nbytes)
    else:
        raise AccessError(f"a strided copy to GPU {target.device} needs a stream on that GPU")


def copy_region(launch: Launch, target: Region, source: Region) -> None:
    """Converts and broadcasts. The two may overlap."""
    if target.size == 0:
        return
    if target.overlaps(source):
        source = packed_copy(launch, source, source.dtype)
    source = source.broadcast_to(target.shape)
    if _is_remote(launch, target) or _is_remote(launch, source):
        _copy_remote(launch, target, source)
    elif target.dtype == source.dtype:
        _move(launch, target, source)
    else:
        _convert(launch, target, source)


def packed_copy(launch: Launch, source: Region, dtype: np.dtype[Any]) -> Region:
    copy = launch.scratch(source.shape, dtype)
    copy_region(launch, copy, source)
    return copy


def fill_by_memset(launch: Launch, target: Region, element: bytes) -> bool:
    """Returns False, having done nothing, if one memset cannot do it."""
    low, nbytes = target.span
    word = (element * 4)[:4]
    repeats = element * 4 == word * len(element)
    dense = nbytes == target.nbytes and (
        target.packed or target._replace(shape=target.shape[::-1], strides=target.strides[::-1]).packed
    )
    if not (repeats and dense and low % 4 == nbytes % 4 == 0) or _is_remote(launch, target):
        return False
    driver.cuMemsetD32Async(low, int.from_bytes(word, "little"), nbytes // 4, launch.stream.handle)
    return True

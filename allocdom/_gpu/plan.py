"""`Plan`: the steps of one operation, for one set of options, dtypes, shapes and strides.

A planner is a function of the plan, the operation's options and a region for each operand. It adds steps and
returns True, or declines with False, and then the next planner for that name is tried.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from allocdom._core.base.typing import Array
from allocdom._gpu.commands import REPORT, SCRATCH, STAGING, FillStep, KernelStep, Step
from allocdom._gpu.device import Device, KernelSource
from allocdom._gpu.region import Region
from allocdom.linalg._failures import nonfinite_error

__all__ = ["KernelSource", "Plan", "Planner"]

type Planner = Callable[..., bool]
type Lengths = int | Sequence[int]

_SCRATCH_ALIGNMENT = 256
_REPORT_FLAGS = 2


def _packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _kernel_argument(value: object) -> Region | bytes | None:
    if isinstance(value, int):
        value = np.int64(value)
    if isinstance(value, np.generic):
        return value.tobytes()
    assert value is None or isinstance(value, Region | bytes), value
    return value


class Plan:
    """`dtype` is the one to compute in. `failure(name, codes)` makes the error for matrices that failed."""

    def __init__(
        self,
        device: Device,
        name: str,
        dtype: np.dtype[Any],
        planners: Sequence[dict[str, Planner]],
        failure: Callable[[str, Array], Exception] | None = None,
    ) -> None:
        self.device, self.name, self.dtype = device, name, dtype
        self.steps: list[Step] = []
        self.arena_bytes = {SCRATCH: 0, STAGING: 0}  # the most that is in use at once
        self.report_bytes = 0
        self._planners, self._failure = planners, failure
        self._used = dict(self.arena_bytes)
        self._batch: tuple[int, ...] = ()
        self._check: Callable[[Array], object] | None = None

    def attempt(self, name: str, options: dict[str, Any], *regions: Region) -> bool:
        """Adds the steps of an operation, if some planner takes it."""
        before = len(self.steps), dict(self._used), dict(self.arena_bytes), self.report_bytes
        for table in self._planners:
            if name in table and table[name](self, options, *regions):
                return True
            del self.steps[before[0] :]
            self._used, self.arena_bytes, self.report_bytes = dict(before[1]), dict(before[2]), before[3]
        return False

    def run(self, name: str, options: dict[str, Any], *regions: Region) -> None:
        """Adds the steps of an operation, or raises NotImplementedError."""
        if not self.attempt(name, options, *regions):
            known = any(name in table for table in self._planners)
            operands = " and ".join(f"{region.dtype} {region.shape}" for region in regions)
            raise NotImplementedError(
                f"{self.device.backend.title} has no {name}{f' for {operands}' if known else ''}. "
                "Copy the operands with to('host'), or hand them to another library through DLPack."
            )

    def launch(
        self, kernel: KernelSource, groups: Lengths, group_size: Lengths, *arguments: object, shared_bytes: int = 0
    ) -> None:
        """Arguments are regions, None for a null pointer, NumPy scalars, bytes, and ints, which take 64 bits."""
        function, _ = self.device.load(kernel)
        self.steps.append(KernelStep(function, groups, group_size, shared_bytes, [*map(_kernel_argument, arguments)]))

    def scratch(self, shape: int | Sequence[int], dtype: Any, kind: str = "device") -> Region:
        """Packed memory, "device" or "pinned", that the stream's next call may use again."""
        slot = STAGING if kind == "pinned" else SCRATCH
        region = self._packed_in(slot, self._used[slot], shape, dtype, kind)
        self.arena_bytes[slot] = max(self.arena_bytes[slot], region.offset + max(region.nbytes, 1))
        self._used[slot] += -(-region.nbytes // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return region

    @contextlib.contextmanager
    def temporary_scratch(self) -> Iterator[None]:
        """Steps that come after the block may reuse the scratch that was taken in it."""
        used = dict(self._used)
        yield
        self._used = used

    def copy(self, target: Region, source: Region) -> None:
        """Converts and broadcasts. The two may overlap."""
        self.run("copy", {}, source, target)

    def packed(self, region: Region, dtype: Any = None, private: bool = False) -> Region:
        """The same values in C order, in memory that the device reads quickly. With `private`, always a copy."""
        dtype = region.dtype if dtype is None else np.dtype(dtype)
        if not private and region.packed and is_directly_usable(region, dtype):
            return region
        copy = self.scratch(region.shape, dtype)
        self.copy(copy, region)
        return copy

    def fill_zeros(self, region: Region) -> None:
        if region.packed and region.alignment >= 4 and region.nbytes % 4 == 0 and region.kind != "remote":
            self.steps += [FillStep(region, bytes(4), region.nbytes // 4)] if region.size else []
            return
        zero = self.scratch(8, np.int32)
        self.fill_zeros(zero)
        self.copy(region, zero._replace(shape=(), strides=(), dtype=region.dtype))

    def report(self, batch_shape: Sequence[int], check: Callable[[Array], object] | None = None) -> Region:
        """Words of int32, all zero, that kernels write only on trouble. The host looks when the work has ended.

        Word 0 is set for an input that is not finite. Word 1 is set if word 2 + i has a code for some matrix i.
        Then `check(codes)` is called, and may raise or warn. By default a positive code raises the routine's error.
        """
        self._batch, self._check = tuple(batch_shape), check
        region = self._packed_in(REPORT, 0, _REPORT_FLAGS + math.prod(batch_shape), np.int32, "pinned")
        self.report_bytes = region.nbytes
        return region

    def examine(self, report: Array) -> None:
        """Raises what a report that is not all zero says."""
        codes = report[_REPORT_FLAGS:].reshape(self._batch)
        if report[0]:
            raise nonfinite_error(self.name)
        if self._check is not None:
            self._check(codes)
        elif self._failure is not None and (codes > 0).any():
            raise self._failure(self.name, np.asarray(np.maximum(codes, 0)))

    def _packed_in(self, slot: int, offset: int, shape: int | Sequence[int], dtype: Any, kind: str) -> Region:
        lengths, dtype = (shape,) if isinstance(shape, int) else tuple(shape), np.dtype(dtype)
        strides = _packed_strides(lengths, dtype.itemsize)
        return Region(slot, offset, lengths, strides, dtype, kind, self.device.index, 16, False)


def is_directly_usable(region: Region, dtype: np.dtype[Any]) -> bool:
    """Whether it has the dtype, whole elements aligned, and memory that a kernel need not fetch across the bus."""
    aligned = all(n % min(dtype.itemsize, 16) == 0 for n in (region.alignment, *region.strides))
    return aligned and region.dtype == dtype and region.kind in ("device", "managed")

"""`accelerate`: the blocks that switch our kernels on for the whole process, and their statistics."""

import functools
import os
import threading
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, Self

from allocdom._core.base.loading import load

_lock = threading.RLock()
_open_blocks = 0
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class CallCounts(NamedTuple):
    """How many calls of one function our kernels served, and how many went on to the library's own code.

    >>> ad.CallCounts(served=2, passed_on=1).served
    2
    """

    served: int
    passed_on: int


class AccelerationStats(NamedTuple):
    """What `accelerate` did. `calls` has each function that was called, by a name such as "numpy.linalg.inv".

    `left_alone` has the reason for each of NumPy's functions that was not as we expect it. NumPy may cut a broadcast
    batch into several calls of its inner loop, and each of those counts.

    >>> ad.accelerate().stats().left_alone == {}
    True
    """

    calls: Mapping[str, CallCounts]
    left_alone: Mapping[str, str]

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain Python values.

        >>> ad.accelerate().stats().as_dict()
        {'calls': {}, 'left_alone': {}}
        """
        calls = {name: counts._asdict() for name, counts in self.calls.items()}
        return {"calls": calls, "left_alone": dict(self.left_alone)}

    def __repr__(self) -> str:
        return f"AccelerationStats(calls={dict(self.calls)}, left_alone={dict(self.left_alone)})"

    def __str__(self) -> str:
        lines = [f"{name}: {each.served:,} served, {each.passed_on:,} passed on" for name, each in self.calls.items()]
        lines += [f"{name}: left alone, as NumPy has {reason}" for name, reason in self.left_alone.items()]
        return "\n".join(lines) or "no call could be accelerated"


@functools.cache
def _prepare() -> tuple[list[ModuleType], dict[str, str]]:
    """The modules that install our kernels, and why any function is left alone. They load at first use."""
    loops, left_alone = load("allocdom._accelerate.inner_loop"), {}
    for replacement in load("allocdom._accelerate.numpy_table").replacements():
        if reason := loops.register(replacement):
            left_alone[replacement.function] = reason
    return [loops, load("allocdom._accelerate.scipy_stand_ins")], left_alone


def _totals() -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for installer in _prepare()[0]:
        for name, served, passed_on in installer.counts():
            totals[name, "served"] += served
            totals[name, "passed_on"] += passed_on
    return totals


class Acceleration:
    """What `accelerate()` returns: a `with` block, which may be entered more than once.

    >>> with ad.accelerate() as block:
    ...     inverses = np.linalg.inv(np.tile(np.eye(3), (100, 1, 1)))
    >>> block.stats().calls["numpy.linalg.inv"]
    CallCounts(served=1, passed_on=0)
    """

    def __init__(self) -> None:
        self._depth = 0
        self._counts: Counter[tuple[str, str]] = Counter()  # While it is open, the totals have yet to be added.

    def __enter__(self) -> Self:
        global _open_blocks
        with _lock:
            if self._depth == 0:
                self._counts.subtract(_totals())
            for installer in _prepare()[0] if _open_blocks == 0 else ():
                installer.install()
            _open_blocks, self._depth = _open_blocks + 1, self._depth + 1
        return self

    def __exit__(self, *error: object) -> None:
        global _open_blocks
        with _lock:
            if self._depth == 0:
                raise RuntimeError("this accelerate() block is not open")
            _open_blocks, self._depth = _open_blocks - 1, self._depth - 1
            for installer in _prepare()[0] if _open_blocks == 0 else ():
                installer.uninstall()
            if self._depth == 0:
                self._counts.update(_totals())

    def install(self) -> Self:
        """Opens the block and leaves it open, as for a notebook.

        >>> block = ad.accelerate().install()
        >>> block.uninstall()
        """
        return self.__enter__()

    def uninstall(self) -> None:
        """Undoes `install`. Raises RuntimeError if the block is not open.

        >>> ad.accelerate().install().uninstall()
        """
        self.__exit__()

    def stats(self) -> AccelerationStats:
        """The calls that any thread made while this block was open.

        >>> print(ad.accelerate().stats())
        no call could be accelerated
        """
        with _lock:
            counts, left_alone = self._counts.copy(), _prepare()[1]
            counts.update(_totals() if self._depth else {})
        names = sorted({name for (name, _), count in counts.items() if count > 0})
        calls = {name: CallCounts(counts[name, "served"], counts[name, "passed_on"]) for name in names}
        return AccelerationStats(MappingProxyType(calls), MappingProxyType(left_alone))


def accelerate() -> Acceleration:
    """A `with` block in which `@`, `numpy.linalg` and `scipy.linalg` use our kernels wherever those are faster.

    It holds for the whole process, until the last open block ends. Defaults, dtypes, result types, warnings, errors
    and NaN stay each library's own. Only rounding and the signs of eigenvectors and singular vectors may differ.
    NumPy's functions are covered however they were imported; SciPy's only if they are looked up, or imported by name,
    while a block is open.

    >>> with ad.accelerate():
    ...     np.linalg.det([[3.0, 1.0], [0.0, 2.0]])
    np.float64(6.0)
    """
    return Acceleration()

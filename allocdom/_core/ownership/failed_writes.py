"""Which bytes were left undefined by stream work that failed, and why.

A set of bytes is a sorted array of the addresses at which membership flips.
"""

import copy
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.int64]


class Footprint(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


class Failure:
    """One error of one piece of work, shared by all that was computed from it.

    `report` names the work. With it, the error is printed at exit or when it is dropped, unless it was collected.
    """

    def __init__(self, error: BaseException, *, report: str | None = None) -> None:
        self._template = _clone(error)
        self.reported_to: set[int] = set()
        if report is not None:
            details = traceback.TracebackException.from_exception(error, lookup_lines=False)  # It keeps no frames.
            _uncollected[weakref.ref(self, _report)] = report, details

    def collect(self) -> None:
        """Notes that the program has been told."""
        _uncollected.pop(weakref.ref(self), None)

    def error(self) -> BaseException:
        # A raised exception gains frames, and those would keep the marked buffers alive for ever.
        return _clone(self._template)


_uncollected: dict[weakref.ref[Failure], tuple[str, traceback.TracebackException]] = {}


def _report(key: weakref.ref[Failure]) -> None:
    if (entry := _uncollected.pop(key, None)) and sys.stderr:
        work, details = entry
        sys.stderr.write(f"allocdom: {work} failed, and nothing collected the error:\n{''.join(details.format())}")


def report_uncollected() -> None:
    for key in list(_uncollected):
        _report(key)


def _clone(error: BaseException) -> BaseException:
    try:
        clone = copy.copy(error)
    except Exception:  # Its constructor does not take its `args`.
        clone = type(error).__new__(type(error))
        vars(clone).update(vars(error))
    clone.args = error.args
    return clone


marks_by_allocation: dict[int, dict[Failure, Bytes]] = {}
_lock = threading.RLock()


def _bytes_of(footprint: Footprint) -> Bytes:
    start, run = footprint.address, footprint.itemsize
    offsets = np.zeros(1, np.int64)
    if 0 in footprint.shape:
        return offsets[:0]
    for stride, length in sorted(zip(footprint.strides, footprint.shape, strict=True), key=lambda s: abs(s[0])):
        start += min(stride * (length - 1), 0)
        if abs(stride) <= run:
            run += abs(stride) * (length - 1)
        else:
            offsets = np.add.outer(abs(stride) * np.arange(length), offsets).ravel()
    starts = start + np.sort(offsets)
    apart = np.diff(starts) > run
    return np.column_stack([starts[np.r_[True, apart]], starts[np.r_[apart, True]] + run]).ravel()


def _combine(a: Bytes, b: Bytes, keep: Callable[[Any, Any], Any]) -> Bytes:
    flips = np.union1d(a, b)
    inside = keep(a.searchsorted(flips, "right") % 2, b.searchsorted(flips, "right") % 2)
    result: Bytes = flips[np.diff(inside, prepend=0) != 0]
    return result


def _update(allocation_id: int, written: Bytes, failure: Failure | None) -> None:
    with _lock:
        marks = marks_by_allocation.setdefault(allocation_id, {})
        for earlier, marked in list(marks.items()):
            marks[earlier] = _combine(marked, written, np.bitwise_or if earlier is failure else np.greater)
            if not marks[earlier].size:
                del marks[earlier]
        if failure is not None and written.size:
            marks.setdefault(failure, written)


def record(allocation_ids: list[int], footprint: Footprint, failure: Failure | None) -> None:
    """Notes a write that failed, or one that did not, in each allocation that has some of its bytes."""
    for allocation_id in allocation_ids:
        if failure is not None or marks_by_allocation.get(allocation_id):
            _update(allocation_id, _bytes_of(footprint), failure)


def inherit(allocation_id: int, other_id: int, low: int, high: int) -> None:
    """Copies another allocation's marks. They are up to date only within its own addresses, [low, high)."""
    for failure, marked in list(marks_by_allocation.get(other_id, {}).items()):
        _update(allocation_id, _combine(marked, np.array([low, high]), np.bitwise_and), failure)


def find(allocation_id: int, footprint: Footprint) -> Failure | None:
    """The failure that marks any of these bytes."""
    for failure, marked in list(marks_by_allocation.get(allocation_id, {}).items()):
        if _combine(marked, _bytes_of(footprint), np.bitwise_and).size:
            return failure
    return None


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _uncollected.clear()  # The parent reports them.


os.register_at_fork(after_in_child=_reset_in_child)

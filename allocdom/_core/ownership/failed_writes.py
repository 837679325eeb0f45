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


class Marks:
    """One allocation's marks. Their bounds lie in an array, so that a search looks closely at few of them."""

    def __init__(self) -> None:
        self.by_slot: dict[int, tuple[Failure, Bytes]] = {}
        self.free_slots: list[int] = []
        self.bounds = np.zeros((4, 0), np.int64)  # a column for each slot: see `_bounds_of`
        self.origin = self.period = 0

    def _bounds_of(self, marked: Bytes) -> tuple[int, int, int, int]:
        """Its span, and the part of each period that it keeps to, by which a matrix's columns are told apart."""
        if self.period:
            starts = (marked[::2] - self.origin) % self.period
            if (end := (starts + marked[1::2] - marked[::2]).max()) <= self.period:
                return marked[0], marked[-1], int(starts.min()), int(end)
        return marked[0], marked[-1], 0, sys.maxsize

    def near(self, wanted: Bytes) -> list[int]:
        """The slots of the marks that may have some of these bytes."""
        low, high, start, end = self._bounds_of(wanted)
        lows, highs, starts, ends = self.bounds
        slots: list[int] = np.flatnonzero((lows < high) & (highs > low) & (starts < end) & (ends > start)).tolist()
        return slots

    def add(self, failure: Failure, marked: Bytes) -> None:
        if not self.period and marked.size > 2:
            self.origin, self.period = marked[0], marked[2] - marked[0]
        if not self.free_slots:
            count = self.bounds.shape[1]
            self.bounds = np.pad(self.bounds, [(0, 0), (0, count + 1)])
            self.free_slots = list(range(2 * count, count - 1, -1))
        slot = self.free_slots.pop()
        self.by_slot[slot] = failure, marked
        self.bounds[:, slot] = self._bounds_of(marked)

    def clear(self, written: Bytes) -> None:
        for slot in self.near(written):
            failure, marked = self.by_slot[slot]
            self.by_slot[slot] = failure, (rest := _combine(marked, written, np.greater))
            if not rest.size:
                self.bounds[:, slot] = 0
                del self.by_slot[slot]
                self.free_slots.append(slot)


marks_by_allocation: dict[int, Marks] = {}
_lock = threading.RLock()


def _update(allocation_id: int, written: Bytes, failure: Failure | None) -> None:
    if written.size:
        with _lock:
            marks = marks_by_allocation.get(allocation_id) or marks_by_allocation.setdefault(allocation_id, Marks())
            marks.clear(written)
            if failure is not None:
                marks.add(failure, written)


def _is_marked(allocation_id: int) -> bool:
    return (marks := marks_by_allocation.get(allocation_id)) is not None and bool(marks.by_slot)


def record(allocation_ids: list[int], footprint: Footprint, failure: Failure | None) -> None:
    """Notes a write that failed, or one that did not, in each allocation that has some of its bytes."""
    for allocation_id in allocation_ids:
        if failure is not None or _is_marked(allocation_id):
            _update(allocation_id, _bytes_of(footprint), failure)


def inherit(allocation_id: int, other_id: int, low: int, high: int) -> None:
    """Copies another allocation's marks. They are up to date only within its own addresses, [low, high)."""
    for failure, marked in list(marks_by_allocation.get(other_id, Marks()).by_slot.values()):
        _update(allocation_id, _combine(marked, np.array([low, high]), np.bitwise_and), failure)


def find(allocation_id: int, footprint: Footprint) -> Failure | None:
    """The failure that marks any of these bytes."""
    if not _is_marked(allocation_id) or not (wanted := _bytes_of(footprint)).size:
        return None
    with _lock:
        marks = marks_by_allocation[allocation_id]
        near = (marks.by_slot[slot] for slot in marks.near(wanted))
        return next((failure for failure, marked in near if _combine(marked, wanted, np.bitwise_and).size), None)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _uncollected.clear()  # The parent reports them.


os.register_at_fork(after_in_child=_reset_in_child)

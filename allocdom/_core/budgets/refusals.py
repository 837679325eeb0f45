"""Words for a refusal by a limit: who refused, who holds the memory, and only advice that can be followed."""

import sys
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from allocdom._core.base.sizes import format_size
from allocdom.errors import OutOfMemoryError

type Holders = tuple[tuple[str, str | None, int], ...]


class Limit(NamedTuple):
    """The limit that refused, and what counts against it."""

    domain: str
    kind: str | None  # None if it is for all kinds together
    nbytes: int
    in_use: int
    set_aside: int
    is_reservation: bool
    is_short: bool  # False if there is room, but others came first
    is_too_small: bool  # even with nothing else in use


class Usage:
    """Who holds a domain's allocations, and how."""

    def __init__(self, allocations: list[list[Any]]) -> None:
        self.by_holder = Counter[tuple[str, str | None]]()
        self.by_state = Counter[str]()  # "buffers", "arrays", "pending" or "leased"
        self.leased = []  # the addresses of dropped buffers that arrays keep
        for domain, site, address, nbytes, state in allocations:
            self.by_holder[domain, site] += nbytes
            self.by_state[state] += nbytes
            if state == "leased":
                self.leased.append(range(address, address + nbytes))

    def largest_holders(self) -> Holders:
        return tuple((*holder, nbytes) for holder, nbytes in self.by_holder.most_common(3))

    def describe_holders(self) -> str:
        shares = [
            f"{format_size(nbytes)} by {name!r}" + (f" at {site}" if site else "")
            for name, site, nbytes in self.largest_holders()
        ]
        return f" Most is held: {', '.join(shares)}." if shares else ""


def _variables_over(spans: list[range]) -> list[str]:
    """The variables of this thread's running functions that are arrays over any of these addresses."""
    found: dict[int, str] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame and len(found) < 3:
        for name, value in list(frame.f_locals.items()):
            if type(value) is np.ndarray and any(value.ctypes.data in span for span in spans[:100]):
                found.setdefault(id(value), f"`{name}` in {frame.f_code.co_name}")
        frame = frame.f_back
    return list(found.values())[:3]


def _remedies(limit: Limit, usage: Usage) -> list[str]:
    remedies = []
    for state, nbytes in usage.by_state.most_common():
        if state == "buffers":
            remedies.append("drop or free() buffers")
        elif state == "arrays":
            remedies.append("drop NumPy arrays")
        elif state == "pending":
            remedies.append(f"synchronize the streams that still use {format_size(nbytes)} of dropped buffers")
        else:
            names = ", ".join(_variables_over(usage.leased))
            arrays = f"the arrays or exports that keep {format_size(nbytes)} of freed or dropped buffers"
            remedies.append(f"delete {arrays} ({names or 'such as the `x` of an earlier `with ... as x`'})")
    if (elsewhere := limit.in_use - usage.by_state.total()) > 0:
        remedies.append(f"release some of the {format_size(elsewhere)} that charges and meters count")
    if limit.set_aside:
        remedies.append("take a reservation, which waits its turn")
    return remedies


def describe_refusal(limit: Limit, request: str, usage: Usage, cause: str | None) -> str:
    """`cause` says why a reservation did not wait on, and what to do about it."""
    scope = f" for {limit.kind} memory" if limit.kind else ""
    budget = f"{format_size(limit.nbytes)} {'reservation' if limit.is_reservation else 'limit'}{scope}"
    enlarge = "reserve more" if limit.is_reservation else "raise the limit"
    opening = f"domain {limit.domain!r} refused {request}:"
    if limit.is_too_small:
        return f"{opening} that is more than its whole {budget}. Ask for less, or {enlarge}.{cause or ''}"
    aside = f", and {format_size(limit.set_aside)} is set aside for reservations" if limit.set_aside else ""
    if not limit.is_short:
        aside += ". Earlier reservations still wait"
    *first, last = [*_remedies(limit, usage), enlarge]
    advice = f"{', '.join(first)}, or {last}" if first else last
    advice = cause or f" {advice[0].upper()}{advice[1:]}."
    return f"{opening} {format_size(limit.in_use)} of its {budget} is in use{aside}.{advice}{usage.describe_holders()}"


def with_refusal(error: BaseException, refusal: OutOfMemoryError) -> BaseException:
    """The error, with the refusal in place of each MemoryError of NumPy's that it caused, in a task group's too."""
    if isinstance(error, BaseExceptionGroup):
        parts = tuple(with_refusal(part, refusal) for part in error.exceptions)
        return error if parts == error.exceptions else error.derive(parts).with_traceback(error.__traceback__)
    if type(error) is MemoryError or getattr(error, "_total_size", None) == refusal.requested:
        return refusal.with_traceback(error.__traceback__)
    return error

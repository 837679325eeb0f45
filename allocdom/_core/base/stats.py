"""Frozen snapshots of a domain's and a pool's counters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from allocdom._core.base.sizes import format_size


class SizesByKind(Mapping[str, int]):
    """A frozen mapping from kind to bytes."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes = sizes

    def __getitem__(self, kind: str) -> int:
        return self._sizes[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __repr__(self) -> str:
        return repr(self._sizes)


def format_sizes(sizes: int | Mapping[str, int] | None) -> str:
    if isinstance(sizes, Mapping):
        return "{" + ", ".join(f"{kind}: {format_size(size)}" for kind, size in sizes.items()) + "}"
    return "None" if sizes is None else format_size(sizes)


def _describe(stats: "DomainStats | PoolStats", plain: set[str]) -> str:
    fields = (
        f"{name}={round(value, 3) if name in plain else format_sizes(value)}" for name, value in stats.as_dict().items()
    )
    return f"{type(stats).__name__}({', '.join(fields)})"


class DomainStats(NamedTuple):
    """A domain's counters, its children's included. Sizes are requested bytes.

    Attributes
    ----------
    in_use, peak : int
        Not yet back in the pool, with charges and meters: now, and at most.
    limit : int, mapping or None
    live_allocations, total_allocations : int
    reads, writes : int
        Host mappings granted. An operation counts one for each operand and result.
    refusals : int
        Accesses that were refused.
    by_kind : mapping
        `in_use` for each kind.
    set_aside : int
        What open reservations have not used yet.
    waiting : int
        Reservations that wait.
    limit_refusals : int
        Requests that a limit refused.

    Examples
    --------
    >>> dom.stats().by_kind
    {'host': 32}
    """

    in_use: int
    peak: int
    limit: int | Mapping[str, int] | None
    live_allocations: int
    total_allocations: int
    reads: int
    writes: int
    refusals: int
    by_kind: Mapping[str, int]
    set_aside: int
    waiting: int
    limit_refusals: int

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain Python values.

        >>> dom.stats().as_dict()["peak"]
        32
        """
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in self._asdict().items()}

    def __repr__(self) -> str:
        counts = {"live_allocations", "total_allocations", "reads", "writes", "refusals", "waiting", "limit_refusals"}
        return _describe(self, counts)

    def __str__(self) -> str:
        limit = "no limit" if self.limit is None else f"limit {format_sizes(self.limit)}"
        kinds = ", ".join(f"{kind} {format_size(size)}" for kind, size in self.by_kind.items())
        return (
            f"domain: {format_size(self.in_use)} in use ({kinds}), peak {format_size(self.peak)}, {limit}\n"
            f"        {self.live_allocations:,} live of {self.total_allocations:,} allocations; "
            f"{self.reads:,} reads, {self.writes:,} writes, {self.refusals:,} refusals\n"
            f"        {format_size(self.set_aside)} set aside, {self.waiting:,} waiting, "
            f"{self.limit_refusals:,} refused by a limit"
        )


class PoolStats(NamedTuple):
    """A pool's counters. `reserved` is `in_use + cached`, and `pending` is a part of `in_use`.

    >>> dom.pool().stats().pending
    0
    """

    in_use: int
    peak_in_use: int
    reserved: int
    peak_reserved: int
    cached: int
    pending: int
    largest_free: int
    fragmentation: float
    hits: int
    misses: int

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain Python values.

        >>> dom.pool().stats().as_dict()["misses"]
        1
        """
        return self._asdict()

    def __repr__(self) -> str:
        return _describe(self, {"fragmentation", "hits", "misses"})

    def __str__(self) -> str:
        return (
            f"pool:   {format_size(self.in_use)} in use (peak {format_size(self.peak_in_use)}), "
            f"{format_size(self.reserved)} reserved (peak {format_size(self.peak_reserved)}), "
            f"{format_size(self.pending)} pending\n"
            f"        {format_size(self.cached)} cached, largest free block {format_size(self.largest_free)}, "
            f"fragmentation {self.fragmentation:.0%}; {self.hits:,} hits, {self.misses:,} misses"
        )


class LiveAllocation(NamedTuple):
    """One row of `Domain.live()`. `age` is in seconds. `site` is "file.py:line" where that is tracked.

    Examples
    --------
    >>> dom.live()[0].holders
    ('1 buffer',)
    """

    id: int
    nbytes: int
    kind: str
    device: int
    domain: str
    age: float
    holders: tuple[str, ...]
    site: str | None
    adopted: bool

    def __str__(self) -> str:
        made = f"{'adopted' if self.adopted else 'made'} {self.age:.2f} s ago" + (
            f" at {self.site}" if self.site else ""
        )
        holders = ", ".join(self.holders)
        what = f"{format_size(self.nbytes)} of {self.kind} memory in {self.domain!r}"
        return f"allocation {self.id}: {what}, {made}, held by {holders}"

"""Frozen snapshots of a domain's and a pool's counters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from allocdom._core.sizes import format_size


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


def _format_sizes(sizes: int | Mapping[str, int] | None) -> str:
    if isinstance(sizes, Mapping):
        return "{" + ", ".join(f"{kind}: {format_size(size)}" for kind, size in sizes.items()) + "}"
    return "None" if sizes is None else format_size(sizes)


def _describe(stats: "DomainStats | PoolStats", plain: set[str]) -> str:
    fields = (
        f"{name}={round(value, 3) if name in plain else _format_sizes(value)}"
        for name, value in stats.as_dict().items()
    )
    return f"{type(stats).__name__}({', '.join(fields)})"


class DomainStats(NamedTuple):
    """A domain's counters, its children's included. Sizes are requested bytes."""

    in_use: int
    peak: int
    limit: int | Mapping[str, int] | None
    live_allocations: int
    total_allocations: int
    reads: int
    writes: int
    refusals: int
    by_kind: Mapping[str, int]

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain Python values."""
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in self._asdict().items()}

    def __repr__(self) -> str:
        return _describe(self, {"live_allocations", "total_allocations", "reads", "writes", "refusals"})


class PoolStats(NamedTuple):
    """A pool's counters. `reserved` is `in_use + cached`, and `pending` is a part of `in_use`."""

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
        """The fields as plain Python values."""
        return self._asdict()

    def __repr__(self) -> str:
        return _describe(self, {"fragmentation", "hits", "misses"})

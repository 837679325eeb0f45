from collections.abc import Callable, Mapping
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from allocdom._core.base.stats import DomainStats, LiveAllocation
from allocdom._core.base.typing import AnyStream, Shape, Size, Wait
from allocdom._core.memory.pool import Pool
from allocdom._core.numpy.allocator import NumpyAllocator
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.reservation import Charge, Reservation
from allocdom._core.budgets.pressure import Callback

@final
class Domain:
    def __new__(
        cls,
        name: str | None = None,
        *,
        kind: str = "host",
        device: int | str = 0,
        limit: Size | Mapping[str, Size | None] | None = None,
        alignment: Size = 64,
        debug: bool | str = False,
    ) -> Self: ...
    @property
    def id(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Domain | None: ...
    @property
    def limit(self) -> int | Mapping[str, int] | None: ...
    @limit.setter
    def limit(self, limit: Size | Mapping[str, Size | None] | None) -> None: ...
    @property
    def children(self) -> list[Domain]: ...
    @property
    def last_refusal(self) -> str | None: ...
    @property
    def kind(self) -> str: ...
    @property
    def device(self) -> int | str: ...
    @property
    def alignment(self) -> int: ...
    def child(self, name: str | None = None, *, limit: Size | Mapping[str, Size | None] | None = None) -> Domain: ...
    def reservation(
        self, size: Size | Mapping[str, Size | None], name: str | None = None, *, wait: Wait = True
    ) -> Reservation: ...
    def bind[**P, R](self, fn: Callable[P, R]) -> Callable[P, R]: ...
    def charge(self, nbytes: Size, *, kind: str | None = None) -> Charge: ...
    def meter(self, fn: Callable[[], int], *, kind: str = "host") -> Callback: ...
    def on_pressure(self, fn: Callable[[int], object]) -> Callback: ...
    def allocate(
        self,
        nbytes: Size,
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def empty(
        self,
        shape: Shape,
        dtype: DTypeLike | None = None,
        order: str | None = None,
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def empty_like(
        self, like: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None, **placement: Any
    ) -> Buffer: ...
    def zeros(
        self,
        shape: Shape,
        dtype: DTypeLike | None = None,
        order: str = "C",
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def zeros_like(
        self, like: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None, **placement: Any
    ) -> Buffer: ...
    def ones(
        self,
        shape: Shape,
        dtype: DTypeLike | None = None,
        order: str = "C",
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def ones_like(
        self, like: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None, **placement: Any
    ) -> Buffer: ...
    def full(
        self,
        shape: Shape,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        order: str = "C",
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def full_like(
        self,
        like: ArrayLike,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        order: str | None = None,
        **placement: Any,
    ) -> Buffer: ...
    def array(
        self,
        data: ArrayLike,
        dtype: DTypeLike | None = None,
        order: str = "C",
        *,
        kind: str | None = None,
        device: int | str | None = None,
        alignment: Size | None = None,
        stream: AnyStream = None,
    ) -> Buffer: ...
    def uniform(
        self,
        low: float = 0.0,
        high: float = 1.0,
        shape: Shape = ...,
        dtype: DTypeLike | None = None,
        rng: np.random.Generator | int | None = None,
        **placement: Any,
    ) -> Buffer: ...
    def normal(
        self,
        loc: float = 0.0,
        scale: float = 1.0,
        shape: Shape = ...,
        dtype: DTypeLike | None = None,
        rng: np.random.Generator | int | None = None,
        **placement: Any,
    ) -> Buffer: ...
    def adopt(self, obj: object) -> Buffer: ...
    def adopt_pointer(
        self,
        address: int,
        nbytes: Size,
        *,
        kind: str,
        owner: object,
        device: int | str | None = None,
        readonly: bool = False,
    ) -> Buffer: ...
    def stats(self) -> DomainStats: ...
    def reset_peak(self) -> None: ...
    def pool(self, kind: str | None = None, *, device: int | str | None = None) -> Pool: ...
    def trim(self) -> int: ...
    @property
    def debug(self) -> bool | str: ...
    @property
    def depth(self) -> int: ...
    def pools(self) -> list[Pool]: ...
    def numpy_allocator(self, *, threads: bool = False) -> NumpyAllocator: ...
    def live(self) -> list[LiveAllocation]: ...
    def check(self) -> None: ...

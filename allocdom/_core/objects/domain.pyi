from collections.abc import Mapping
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from allocdom._core.base.typing import AnyStream, Shape, Size
from allocdom._core.objects.budget_methods import BudgetMethods
from allocdom._core.objects.buffer import Buffer

@final
class Domain(BudgetMethods):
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
    def kind(self) -> str: ...
    @property
    def device(self) -> int | str: ...
    @property
    def alignment(self) -> int: ...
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
    @property
    def debug(self) -> bool | str: ...

from collections.abc import Callable, Collection
from typing import Any, SupportsIndex, overload

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream
from allocdom._core.objects.array_attributes import Flags, Flat
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.view_methods import ViewMethods

class ArrayMethods(ViewMethods):
    # These take the arguments of ndarray's methods.
    all: Callable[..., Buffer]
    any: Callable[..., Buffer]
    argmax: Callable[..., Buffer]
    argmin: Callable[..., Buffer]
    argpartition: Callable[..., Buffer]
    argsort: Callable[..., Buffer]
    choose: Callable[..., Buffer]
    clip: Callable[..., Buffer]
    compress: Callable[..., Buffer]
    cumprod: Callable[..., Buffer]
    cumsum: Callable[..., Buffer]
    dot: Callable[..., Buffer]
    max: Callable[..., Buffer]
    mean: Callable[..., Buffer]
    min: Callable[..., Buffer]
    prod: Callable[..., Buffer]
    repeat: Callable[..., Buffer]
    round: Callable[..., Buffer]
    searchsorted: Callable[..., Buffer]
    std: Callable[..., Buffer]
    sum: Callable[..., Buffer]
    take: Callable[..., Buffer]
    trace: Callable[..., Buffer]
    var: Callable[..., Buffer]
    nonzero: Callable[[], tuple[Buffer, ...]]
    partition: Callable[..., None]
    put: Callable[..., None]
    sort: Callable[..., None]
    tobytes: Callable[..., bytes]
    tofile: Callable[..., None]
    tolist: Callable[[], Any]
    def conjugate(self) -> Buffer: ...
    def conj(self) -> Buffer: ...
    @property
    def flat(self) -> Flat: ...
    @flat.setter
    def flat(self, value: ArrayLike) -> None: ...
    @property
    def flags(self) -> Flags: ...
    def item(self, *index: SupportsIndex | tuple[SupportsIndex, ...]) -> Any: ...
    def to_device(self, device: int | str, /, *, stream: AnyStream = None) -> Buffer: ...
    def __float__(self) -> float: ...
    def __int__(self) -> int: ...
    def __trunc__(self) -> int: ...
    def __complex__(self) -> complex: ...
    def __bool__(self) -> bool: ...
    def __index__(self) -> int: ...
    @overload
    def __round__(self, digits: None = None) -> int: ...
    @overload
    def __round__(self, digits: SupportsIndex) -> float: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any], /
    ) -> Any: ...
    def __array_namespace__(self, *, api_version: str | None = None) -> Any: ...

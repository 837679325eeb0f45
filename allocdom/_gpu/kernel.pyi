from collections.abc import Iterable, Sequence

from typing_extensions import disjoint_base

from allocdom._core.base.typing import AnyStream, Wait
from allocdom._core.objects.buffer import Buffer

@disjoint_base
class Kernel:
    def __init__(self, source: str, name: str, options: Iterable[str] = ...) -> None: ...
    @property
    def source(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def options(self) -> tuple[str, ...]: ...
    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: object,
        stream: AnyStream,
        read: Iterable[Buffer] = ...,
        write: Iterable[Buffer] = ...,
        shared_bytes: int = 0,
        wait: Wait = False,
    ) -> None: ...

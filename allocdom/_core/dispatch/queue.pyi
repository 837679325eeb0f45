from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Self

from typing_extensions import disjoint_base

from allocdom._core.base.typing import Wait
from allocdom._core.objects.buffer import Buffer

@disjoint_base
class Queue:
    @property
    def name(self) -> str: ...
    @property
    def busy(self) -> bool: ...
    def use(
        self, read: Iterable[Buffer] | Buffer = ..., write: Iterable[Buffer] | Buffer = ..., *, wait: Wait = False
    ) -> AbstractContextManager[Self]: ...
    def synchronize(self, timeout: float | None = None) -> None: ...

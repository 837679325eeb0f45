from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self, final

from allocdom._core.base.typing import Wait
from allocdom._core.dispatch.queue import Queue
from allocdom._core.objects.buffer import Buffer

class HostQueue(Queue):
    def __init__(self, name: str | None = None) -> None: ...
    def submit[Result](
        self,
        fn: Callable[..., Result],
        /,
        *args: Any,
        read: Iterable[Buffer] | Buffer = ...,
        write: Iterable[Buffer] | Buffer = ...,
        wait: Wait = False,
    ) -> Future[Result]: ...

@final
class Stream(HostQueue):
    def __enter__(self) -> Self: ...
    def __exit__(self, error_type: object, error: object, traceback: object, /) -> None: ...

@final
class ManualStream(HostQueue):
    def step(self) -> bool: ...
    def complete(self) -> int: ...
    def forget_failures(self) -> None: ...

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self, TypeVar, final

from allocdom._core.buffer import Buffer
from allocdom._core.types import Wait
from allocdom._core.work import Queue

_Result = TypeVar("_Result")

class HostQueue(Queue):
    def __init__(self, name: str | None = None) -> None: ...
    def submit(
        self,
        fn: Callable[..., _Result],
        /,
        *args: Any,
        read: Iterable[Buffer] | Buffer = ...,
        write: Iterable[Buffer] | Buffer = ...,
        wait: Wait = False,
    ) -> Future[_Result]: ...

@final
class Stream(HostQueue):
    def __enter__(self) -> Self: ...
    def __exit__(self, error_type: object, error: object, traceback: object, /) -> None: ...

@final
class ManualStream(HostQueue):
    def step(self) -> bool: ...
    def complete(self) -> int: ...
    def forget_failures(self) -> None: ...

from collections.abc import Callable, Sequence
from typing import final

from typing_extensions import disjoint_base

from allocdom._core.dispatch.queue import Queue
from allocdom._gpu.region import Region

type _Argument = Region | int | bytes | None

SCRATCH: int
STAGING: int
REPORT: int

@disjoint_base
class CommandQueue(Queue): ...

@disjoint_base
class Step:
    def __init__(self, *arguments: _Argument) -> None: ...

@disjoint_base
class KernelStep(Step):
    def __init__(
        self,
        function: object,
        groups: int | Sequence[int],
        group_size: int | Sequence[int],
        shared_bytes: int,
        arguments: Sequence[_Argument],
    ) -> None: ...

@final
class CopyStep(Step): ...

@final
class FillStep(Step): ...

@final
class HostCopyStep(Step): ...

@final
class ActionStep(Step):
    def __init__(self, action: Callable[[], object]) -> None: ...

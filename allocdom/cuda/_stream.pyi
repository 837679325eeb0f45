from typing import Self, final

from typing_extensions import disjoint_base

from allocdom._core.base.typing import AnyStream
from allocdom._gpu.commands import Step
from allocdom._gpu.region import Region
from allocdom._gpu.stream import GpuStream
from allocdom.cuda._bindings import LibraryFunction
from allocdom.cuda._driver import Context, Function

@final
class LoadedKernel:
    def __new__(cls, handle: int) -> Self: ...

@disjoint_base
class Stream(GpuStream):
    def __init__(self, device: int | str = 0, name: str | None = None) -> None: ...
    @staticmethod
    def wrap(stream: AnyStream, device: int | str | None = None) -> Stream: ...
    @property
    def handle(self) -> int: ...
    @property
    def context(self) -> Context: ...
    @property
    def _handle(self) -> int: ...
    @property
    def _owns_handle(self) -> bool: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def _refuse_capture(self) -> None: ...

@final
class StreamAfterAll(Stream): ...

@final
class LibraryStep(Step):
    def __init__(self, function: LibraryFunction, *arguments: Region | int | bytes | None) -> None: ...

@final
class DriverStep(Step):
    def __init__(self, function: Function, *arguments: Region | int | bytes | None) -> None: ...

@final
class PitchedCopyStep(Step): ...

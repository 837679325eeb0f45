from typing import Self, final

from typing_extensions import disjoint_base

from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain
from allocdom._gpu.device import Device
from allocdom._gpu.stream import GpuStream

@disjoint_base
class Loan:
    def __init__(
        self, buffer: Buffer, device: Device, follow: GpuStream | None = None, is_complete: bool = False
    ) -> None: ...

@final
class Block(Loan):
    def __init__(self, domain: Domain, nbytes: int, device: Device, kind: str = "device") -> None: ...
    @property
    def ptr(self) -> int: ...
    @property
    def size(self) -> int: ...

@final
class StreamBlock:
    @property
    def ptr(self) -> int: ...
    @property
    def size(self) -> int: ...

@final
class Lender:
    def __new__(cls, domain: Domain, stream: GpuStream) -> Self: ...
    def take(self, nbytes: int) -> StreamBlock: ...

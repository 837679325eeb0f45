from collections.abc import Callable
from typing import final

from typing_extensions import disjoint_base

from allocdom._gpu.device import Device

@disjoint_base
class SlabSource:
    def __init__(self, kind: str, allocate: Callable[[int], int], free: Callable[[int], object]) -> None: ...

@final
class GpuPlace:
    def __init__(self, kind: str, label: int | str, device: Device) -> None: ...

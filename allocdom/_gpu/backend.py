"""`GpuBackend`: what the back ends of all accelerators have in common."""

from typing import Any

from allocdom._core.base.typing import AnyStream
from allocdom._core.memory.backend import Backend, DeviceInfo, device_label, parse_device
from allocdom._core.objects.buffer import Buffer
from allocdom._gpu.device import Device
from allocdom._gpu.memory import GpuPlace
from allocdom._gpu.plan import Planner


class GpuBackend(Backend):
    """`planners` are tables of planners by the operation's name, in the order in which they are tried."""

    planners: tuple[dict[str, Planner], ...]

    def __init__(self) -> None:
        self._devices: dict[int, Device] = {}

    def device_count(self) -> int:
        """0 if there is no driver."""
        raise NotImplementedError

    def open_device(self, index: int) -> Device:
        raise NotImplementedError

    def label(self, index: int) -> int | str:
        return device_label(self.name, index)

    def index_of(self, device: int | str) -> int:
        """Here a plain number names one of this back end's devices."""
        name, index = parse_device(device)
        if isinstance(device, str) and name != self.name:
            raise ValueError(f"{device!r} is no {self.title} device")
        return index

    def device(self, index: int) -> Device:
        return self._devices.get(index) or self._devices.setdefault(index, self.open_device(index))

    def devices(self) -> list[DeviceInfo]:
        return [self.device(index).describe() for index in range(self.device_count())]

    def open_place(self, kind: str, index: int) -> GpuPlace:
        device = self.device(index)
        device.check_kind(kind)
        return GpuPlace(kind, self.label(index), device)

    def prefetch(self, buffer: Buffer, location: int | str | None, stream: AnyStream) -> None:
        raise NotImplementedError(f"{self.title} has no prefetch")

    def advise(self, buffer: Buffer, advice: str, location: int | str | None) -> None:
        raise NotImplementedError(f"{self.title} has no advise")

    def array_interface(self, buffer: Buffer) -> dict[str, Any]:
        raise AttributeError(f"{self.title} memory has no __cuda_array_interface__")

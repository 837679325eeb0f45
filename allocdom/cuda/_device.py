"""One GPU, as the shared layer sees it."""

import ctypes
from typing import Any

from allocdom._core.memory.backend import DeviceInfo
from allocdom._gpu.device import Device, KernelSource
from allocdom.cuda import _constants as cu
from allocdom.cuda._compiler import load_kernel
from allocdom.cuda._driver import context_of, driver
from allocdom.cuda._memory import new_source
from allocdom.cuda._stream import Stream, StreamAfterAll
from allocdom.errors import CudaError, CudaUnavailableError


def locate(address: int) -> tuple[str, int]:
    """The kind and the device of the memory at an address, as the driver knows them."""

    def attribute(number: int) -> int:
        value = ctypes.c_uint64()
        driver.cuPointerGetAttribute(ctypes.addressof(value), number, address)
        return value.value

    try:
        on_host = attribute(cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == cu.CU_MEMORYTYPE_HOST
    except CudaError as error:
        if error.code != cu.CUDA_ERROR_INVALID_VALUE:
            raise
        raise ValueError(f"CUDA knows no memory at {address:#x}") from None
    kind = "managed" if attribute(cu.CU_POINTER_ATTRIBUTE_IS_MANAGED) else "pinned" if on_host else "device"
    return kind, attribute(cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)


class CudaDevice(Device):
    def __init__(self, backend: Any, index: int) -> None:
        super().__init__(backend, index)
        self.context = context = context_of(index)
        self.address_space = backend
        self.compute_units = context.attribute(cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.max_group_size = context.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self.max_shared_bytes = context.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)
        self.spare_events: list[int] = []
        self.spare_library_handles: dict[str, list[int]] = {}
        self._exchange_streams: list[Stream] = []

    def _has_safe_managed_memory(self) -> bool:
        needs = cu.CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, cu.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        return all(map(self.context.attribute, needs))

    def describe(self) -> DeviceInfo:
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(ctypes.addressof(name), len(name), self.context.ordinal)
        free, total = self.context.request(driver.cuMemGetInfo)
        kinds = ("pinned", "managed", "device") if self._has_safe_managed_memory() else ("pinned", "device")
        return DeviceInfo("cuda", self.index, name.value.decode(), total, free, kinds, self.context.compute_capability)

    def check_kind(self, kind: str) -> None:
        if kind == "managed" and not self._has_safe_managed_memory():
            raise CudaUnavailableError(
                f"on GPU {self.index} the host cannot touch managed memory while kernels run, so no guard could make "
                "it safe. Use pinned and device memory."
            )

    def check_pointer(self, kind: str, address: int) -> None:
        found, device = locate(address)
        if found != kind or (kind == "device" and device != self.index):
            raise ValueError(f"{address:#x} is {found} memory of GPU {device}, not {kind} of GPU {self.index}")

    def new_source(self, kind: str) -> Any:
        return new_source(kind, self.context)

    def new_stream(self, name: str) -> Stream:
        return Stream(self.index, name)

    def build(self, kernel: KernelSource) -> tuple[object, list[int] | None]:
        return load_kernel(self.context, kernel)

    def has_library_for(self, name: str) -> bool:
        return name in self.backend.library_planners

    def stream_after_all(self) -> Stream:
        if self.after_all is None:
            self.after_all = StreamAfterAll(self.index, "cuda-returns")
            self.after_all._share()  # That it is idle says nothing of its markers.
        stream: Stream = self.after_all
        return stream

    def exchange_stream(self) -> Stream:
        """A stream that lasts, to hand to another library. It is idle, so that one buffer never delays another."""
        for stream in self._exchange_streams:
            if not stream.busy:
                return stream
        self._exchange_streams.append(stream := self.new_stream("cuda-exchange"))
        return stream

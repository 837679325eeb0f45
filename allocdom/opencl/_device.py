"""An OpenCL device: its context, its shared virtual memory and its compiled kernels."""

import contextlib
from typing import Any

from allocdom._core.memory.backend import DeviceInfo
from allocdom._gpu.device import Device, KernelSource
from allocdom._gpu.memory import SlabSource
from allocdom.errors import OpenCLUnavailableError
from allocdom.opencl._compiled_kernel import CompiledKernel
from allocdom.opencl._runtime import is_forked, pyopencl, translating_errors
from allocdom.opencl._stream import QueueStream

KINDS = ("pinned", "managed", "device")
_ALIGNMENT = 256


def has_usable_memory(native: Any) -> bool:
    """Kernels report failures, and the host's data travels, through fine-grained shared virtual memory."""
    cl = pyopencl()
    with contextlib.suppress(cl.Error):  # OpenCL 1.2 does not know the question.
        return bool(native.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER)
    return False


def describe(index: int, native: Any) -> DeviceInfo:
    """OpenCL cannot tell how much memory is free, so both figures are the total."""
    total = native.global_mem_size
    return DeviceInfo("opencl", index, native.name.strip(), total, total, KINDS if has_usable_memory(native) else ())


class OpenCLDevice(Device):
    @translating_errors
    def __init__(self, backend: Any, index: int, native: Any) -> None:
        cl = pyopencl()
        if not has_usable_memory(native):
            raise OpenCLUnavailableError(
                f"OpenCL device {index}, {native.name.strip()}, has no fine-grained shared virtual memory, "
                "which allocdom needs"
            )
        super().__init__(backend, index)
        self.native, self.context = native, cl.Context([native])
        self.compute_units, self.max_shared_bytes = native.max_compute_units, native.local_mem_size
        self.max_group_size, self.has_float64 = native.max_work_group_size, bool(native.double_fp_config)
        self._options = ["-cl-kernel-arg-info"]
        if native.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._slabs: dict[int, Any] = {}

    def describe(self) -> DeviceInfo:
        return describe(self.index, self.native)

    def new_stream(self, name: str) -> QueueStream:
        return QueueStream(self, name)

    def new_source(self, kind: str) -> Any:
        return SlabSource(kind, lambda nbytes: self._allocate(kind, nbytes), self._free)

    def _allocate(self, kind: str, nbytes: int) -> int:
        cl = pyopencl()
        flags = cl.svm_mem_flags.READ_WRITE | (0 if kind == "device" else cl.svm_mem_flags.SVM_FINE_GRAIN_BUFFER)
        try:  # Drivers refuse all but small alignments.
            slab = cl.SVMAllocation(self.context, nbytes + _ALIGNMENT, 0, flags)
        except cl.Error:
            most = self.native.max_mem_alloc_size
            raise MemoryError(f"the OpenCL driver refused {nbytes} bytes; it gives at most {most} at once") from None
        address: int = slab.svm_ptr + -slab.svm_ptr % _ALIGNMENT
        self._slabs[address] = slab
        return address

    def _free(self, address: int) -> None:
        if not is_forked():
            self._slabs.pop(address).release()

    @translating_errors
    def build(self, kernel: KernelSource) -> tuple[CompiledKernel, None]:
        """pyopencl keeps the binary on disk, unless the driver does so itself."""
        cl = pyopencl()
        program = cl.Program(self.context, kernel.source).build(["-w", *self._options, *kernel.options])
        return CompiledKernel(cl.Kernel(program, kernel.name)), None

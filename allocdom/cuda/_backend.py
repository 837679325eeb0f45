"""The CUDA back end."""

from typing import Any

from allocdom._core.base.typing import AnyStream
from allocdom._core.objects.buffer import Buffer
from allocdom._gpu import kernel, kernels
from allocdom._gpu.backend import GpuBackend
from allocdom.cuda import _copies, _exchange, _managed
from allocdom.cuda._device import CudaDevice
from allocdom.cuda._driver import driver
from allocdom.cuda._libraries import decompositions, matmul, solve
from allocdom.cuda._stream import Stream
from allocdom.errors import CudaError, CudaUnavailableError


class CudaBackend(GpuBackend):
    name, title = "cuda", "CUDA"
    library_planners = matmul.PLANNERS | solve.PLANNERS | decompositions.PLANNERS
    planners = kernels.PLANNERS, library_planners, _copies.PLANNERS

    def device_count(self) -> int:
        try:
            count: int = driver.cuDeviceGetCount()
        except (CudaUnavailableError, CudaError):
            return 0
        return count

    def open_device(self, index: int) -> CudaDevice:
        return CudaDevice(self, index)

    def wrap_stream(self, stream: AnyStream) -> Stream:
        return Stream.wrap(stream)

    def prefetch(self, buffer: Buffer, location: int | str | None, stream: AnyStream) -> None:
        _managed.prefetch(buffer, location, stream)

    def advise(self, buffer: Buffer, advice: str, location: int | str | None) -> None:
        _managed.advise(buffer, advice, location)

    def array_interface(self, buffer: Buffer) -> dict[str, Any]:
        return _exchange.array_interface(buffer)


backend = CudaBackend()


class Kernel(kernel.Kernel):
    """A kernel of your own, which NVRTC compiles for each GPU at its first launch there.

    Call it as `kernel(grid, block, *args, stream, read=(), write=(), shared_bytes=0, wait=False)`.

    Parameters
    ----------
    source : str
        CUDA C++, which may include the toolkit's headers.
    name : str
        A `__global__` function there, with any template arguments.
    options : iterable of str
        For NVRTC.

    Raises
    ------
    CudaError
        At the first launch, with the compiler's log, if the source does not compile.

    Examples
    --------
    >>> number = cuda.Kernel("__global__ void number(int *x) { x[threadIdx.x] = threadIdx.x; }", "number")
    >>> out = dom.empty(3, "i4", kind="device")
    >>> number(1, 3, out, stream=cuda.Stream(), write=[out])
    >>> out.numpy().tolist()
    [0, 1, 2]
    """

    backend = backend

"""The OpenCL back end, and the public classes that only need to know of it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from allocdom._core.base.typing import AnyStream
from allocdom._core.memory.backend import DeviceInfo
from allocdom._core.objects.domain import Domain
from allocdom._gpu import kernel
from allocdom._gpu.backend import GpuBackend
from allocdom._gpu.kernels import PLANNERS
from allocdom._gpu.lending import Lender
from allocdom.errors import OpenCLUnavailableError
from allocdom.opencl._device import OpenCLDevice, describe
from allocdom.opencl._runtime import lent_pointer, native_devices, pyopencl
from allocdom.opencl._stream import BridgedStream, QueueStream


class OpenCLBackend(GpuBackend):
    name, title, planners = "opencl", "OpenCL", (PLANNERS,)

    def device_count(self) -> int:
        with contextlib.suppress(OpenCLUnavailableError):
            return len(native_devices())
        return 0

    def devices(self) -> list[DeviceInfo]:
        """It lists those that we cannot use too, with no kinds."""
        return [describe(index, native_devices()[index]) for index in range(self.device_count())]

    def open_device(self, index: int) -> OpenCLDevice:
        if index >= len(natives := native_devices()):
            raise OpenCLUnavailableError(f"there is no OpenCL device {index}: the drivers report {len(natives)}")
        return OpenCLDevice(self, index, natives[index])

    def wrap_stream(self, stream: AnyStream) -> QueueStream:
        if isinstance(stream, QueueStream):
            return stream
        if not isinstance(stream, pyopencl().CommandQueue):
            raise TypeError(f"expected an OpenCL stream or a pyopencl CommandQueue, not {type(stream).__name__}")
        return _stream_for(stream)


backend = OpenCLBackend()


@functools.lru_cache(64)  # Two streams for one queue are ordered like any two, so forgetting one does no harm.
def _stream_for(queue: Any) -> QueueStream:
    if queue.properties & pyopencl().command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ValueError("a stream runs its work in order, but this queue was made with OUT_OF_ORDER_EXEC_MODE_ENABLE")
    if queue.device not in native_devices():
        raise ValueError("a queue on a part of a device cannot be a stream")
    device: Any = backend.device(native_devices().index(queue.device))
    name = f"opencl-{queue.int_ptr:#x}"
    return QueueStream(device, name, queue) if queue.context == device.context else BridgedStream(device, name, queue)


class Stream(QueueStream):
    """A new in-order queue on an OpenCL device.

    `queue` is the pyopencl queue, and `context` the context in which the device's buffers live.

    Parameters
    ----------
    device : int or str
        Its number among the OpenCL devices, or a label such as "opencl:0".
    name : str, optional
        What errors call the stream.

    Raises
    ------
    OpenCLUnavailableError
        If there is no such device, or it has no fine-grained shared virtual memory.

    Examples
    --------
    >>> with opencl.Stream() as stream:
    ...     total = ops.add(buf.to("device", device="opencl:0", stream=stream), 1, stream=stream)
    >>> total.numpy()[0]
    array([5., 3.])
    """

    def __init__(self, device: int | str = 0, name: str | None = None) -> None:
        super().__init__(backend.device(backend.index_of(device)), name)

    @staticmethod
    def wrap(stream: AnyStream) -> QueueStream:
        """Our stream for a pyopencl queue, for its `use` and `synchronize`. `stream=` takes the queue itself.

        Raises
        ------
        ValueError
            If the queue runs commands out of order, or is on a part of a device.

        Examples
        --------
        >>> opencl.Stream.wrap(opencl.Stream().queue).synchronize()
        """
        return backend.wrap_stream(stream)


class Kernel(kernel.Kernel):
    """A kernel in OpenCL C. It is compiled for each device at its first launch.

    A launch takes the number of groups and the group size, as on CUDA. Its `shared_bytes` is the size of a last
    parameter in `__local` memory.

    Parameters
    ----------
    source : str
    name : str
        That of a `__kernel` function in the source.
    options : sequence of str
        For the compiler.

    Raises
    ------
    OpenCLError
        At a launch, if the source does not compile or the driver refuses the arguments.

    Examples
    --------
    >>> source = "__kernel void number(__global int *x) { x[get_local_id(0)] = get_local_id(0); }"
    >>> number = opencl.Kernel(source, "number")
    >>> out = dom.empty(3, "i4", kind="device", device="opencl:0")
    >>> number(1, 3, out, stream=opencl.Stream(), write=[out])
    >>> out.numpy().tolist()
    [0, 1, 2]
    """

    backend = backend


def allocator(domain: Domain, stream: AnyStream) -> Callable[[int], Any]:
    """What pyopencl's arrays take as `allocator=`, to draw on a domain. Use them only on that stream's queue.

    Raises
    ------
    ValueError
        For a queue of another context than `Stream.context`.

    Examples
    --------
    >>> import pyopencl.array
    >>> stream = opencl.Stream()
    >>> zeros = pyopencl.array.zeros(stream.queue, 100, "f4", allocator=opencl.allocator(dom, stream))
    >>> dom.stats().by_kind["device"]
    400
    """
    target = backend.wrap_stream(stream)
    if isinstance(target, BridgedStream):
        raise ValueError("our memory is valid only in our context: make the queue with opencl.Stream().context")
    lender = Lender(domain, target)
    return lambda nbytes: lent_pointer(lender.take(nbytes))

"""OpenCL queues as streams. A marker is a pyopencl event."""

import functools
import struct
from collections.abc import Callable
from typing import Any

from allocdom._gpu.stream import GpuStream
from allocdom.errors import OpenCLError
from allocdom.opencl._compiled_kernel import CompiledKernel
from allocdom.opencl._relay import Relay
from allocdom.opencl._runtime import is_forked, pointer, pyopencl, translating_errors


def _mark(queue: Any) -> Any:
    marker = pyopencl().enqueue_marker(queue)
    queue.flush()
    return marker


@translating_errors
def has_passed(marker: Any) -> bool:
    cl = pyopencl()
    if (status := marker.command_execution_status) < 0:
        reason = cl.status_code.to_string(status, "error %d")
        raise OpenCLError(f"a command on an OpenCL queue failed with {reason}", call="clGetEventInfo", code=status)
    return bool(status == cl.command_execution_status.COMPLETE)


@translating_errors
def block_until(marker: Any) -> None:
    marker.wait()


class QueueStream(GpuStream):
    """A stream on a queue of our own context, or on a new one."""

    @translating_errors
    def __init__(self, device: Any, name: str | None = None, queue: Any = None) -> None:
        cl = pyopencl()
        super().__init__(device, name)
        self.context = device.context
        self.queue = queue or cl.CommandQueue(device.context, None, cl.command_queue_properties.PROFILING_ENABLE)

    @functools.cached_property
    def _relay(self) -> Relay:
        return Relay()

    def _takes_work(self) -> bool:
        return super()._takes_work() and not is_forked()

    def _ready_queue(self) -> Any:
        return self.queue

    @translating_errors
    def _queue_kernel(self, function: CompiledKernel, *launch: Any) -> None:
        function.launch(self._ready_queue(), *launch)

    @translating_errors
    def _queue_copy(self, target: int, source: int, nbytes: int) -> None:
        pyopencl().enqueue_copy(
            self._ready_queue(), pointer(target, nbytes), pointer(source, nbytes), is_blocking=False
        )

    @translating_errors
    def _queue_fill(self, target: int, word: int, count: int) -> None:
        pyopencl().enqueue_svm_memfill(self._ready_queue(), pointer(target, 4 * count), struct.pack("I", word))

    @translating_errors
    def _queue_host_call(self, call: Callable[[], object]) -> None:
        self._relay.hold(self.queue, _mark(self._ready_queue()), call)

    @translating_errors
    def _queue_wait(self, marker: Any) -> None:
        if marker.context == self.context:
            pyopencl().enqueue_barrier(self.queue, [marker])
        else:
            self._relay.hold(self.queue, marker)

    @translating_errors
    def _record(self) -> Any:
        return _mark(self._ready_queue())

    _has_passed = staticmethod(has_passed)
    _block_until = staticmethod(block_until)


class BridgedStream(QueueStream):
    """Stands for a queue of another context, in which our memory means nothing.

    Our commands run on a queue of our own, and the two take turns: ours waits for the other before each run of
    commands, and the other waits for the marker that ends the run.
    """

    def __init__(self, device: Any, name: str, foreign: Any) -> None:
        super().__init__(device, name)
        self._foreign, self._has_turn = foreign, False

    def _ready_queue(self) -> Any:
        if not self._has_turn:
            self._queue_wait(_mark(self._foreign))
            self._has_turn = True
        return self.queue

    @translating_errors
    def _record(self) -> Any:
        marker, self._has_turn = super()._record(), False
        self._relay.hold(self._foreign, marker)
        return marker

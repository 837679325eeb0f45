"""Makes a queue wait for what OpenCL itself cannot wait for: a host function, or an event of another context."""

import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from allocdom.opencl._runtime import pyopencl

type Request = tuple[Any, Callable[[], object] | None, Any]


def _serve(requests: queue.SimpleQueue[Request | None]) -> None:
    cl = pyopencl()
    while request := requests.get():
        event, call, gate = request
        try:
            event.wait()
            if call is not None:
                call()
        except cl.Error as error:  # A negative status fails the commands behind the gate.
            gate.set_status(min(error.code, -1))
        else:
            gate.set_status(cl.command_execution_status.COMPLETE)


class Relay:
    """A thread that serves one stream's requests in order, for as long as the stream lives."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[self._requests], name="allocdom-opencl", daemon=True).start()
        weakref.finalize(self, self._requests.put, None).atexit = False

    def hold(self, held: Any, event: Any, call: Callable[[], object] | None = None) -> None:
        """Later commands on the queue `held` wait until the event is complete, and then `call` has returned."""
        cl = pyopencl()
        gate = cl.UserEvent(held.context)
        self._requests.put((event, call, gate))
        cl.enqueue_barrier(held, [gate])

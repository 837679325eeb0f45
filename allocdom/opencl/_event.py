"""OpenCL events."""

from typing import Any

from allocdom._core.base.typing import AnyStream
from allocdom.opencl._backend import backend
from allocdom.opencl._runtime import pyopencl, translating_errors
from allocdom.opencl._stream import block_until, has_passed


class Event:
    """A point in an OpenCL stream.

    Parameters
    ----------
    timing : bool
        Whether `elapsed_time` may be asked of it.

    Examples
    --------
    >>> done = opencl.Event().record(opencl.Stream())
    """

    def __init__(self, timing: bool = False) -> None:
        self.timing = timing
        self._marker: Any = None

    def record(self, stream: AnyStream) -> "Event":
        """Marks the work queued on the stream so far, and returns this event.

        Raises
        ------
        ValueError
            For `timing` on a pyopencl queue that was made without PROFILING_ENABLE.

        Examples
        --------
        >>> opencl.Event().record(opencl.Stream()).synchronize()
        """
        target = backend.wrap_stream(stream)
        if self.timing and not target.queue.properties & pyopencl().command_queue_properties.PROFILING_ENABLE:
            raise ValueError("timing needs a queue that was made with PROFILING_ENABLE, as opencl.Stream's are")
        self._marker = target._record()
        return self

    def query(self) -> bool:
        """Whether the marked work has ended. An event that was never recorded has.

        Examples
        --------
        >>> opencl.Event().query()
        True
        """
        return self._marker is None or has_passed(self._marker)

    def synchronize(self) -> None:
        """Waits for the marked work.

        Examples
        --------
        >>> opencl.Event().synchronize()
        """
        if self._marker is not None:
            block_until(self._marker)

    def precede(self, stream: AnyStream) -> None:
        """Makes work queued on the stream from now on come after the marked work. The host does not wait.

        Examples
        --------
        >>> opencl.Event().record(opencl.Stream()).precede(opencl.Stream())
        """
        target = backend.wrap_stream(stream)
        if self._marker is not None:
            target._queue_wait(self._marker)
            target._record()  # A queue of another context then waits too.

    @translating_errors
    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to another. Waits for both.

        Parameters
        ----------
        end : Event

        Raises
        ------
        ValueError
            Unless both were made with `timing`, and recorded on one device.

        Examples
        --------
        >>> stream = opencl.Stream()
        >>> start, end = (opencl.Event(timing=True).record(stream) for _ in range(2))
        >>> start.elapsed_time(end) >= 0
        True
        """
        if not all(event.timing and event._marker for event in (self, end)):
            raise ValueError("both events must be made with timing=True, and recorded")
        if self._marker.context != end._marker.context:
            raise ValueError("the events were recorded on different devices, whose clocks differ")
        self.synchronize()
        end.synchronize()
        return float(end._marker.profile.end - self._marker.profile.end) / 1e6

"""CUDA events."""

import ctypes
import weakref

from allocdom._core.base.typing import AnyStream
from allocdom.cuda import _constants as cu
from allocdom.cuda._driver import Context, Function, driver
from allocdom.cuda._stream import Stream
from allocdom.errors import CudaError


class Event:
    """A point in a CUDA stream.

    Parameters
    ----------
    timing : bool
        Whether `elapsed_time` can use it, which makes recording slower.

    Examples
    --------
    >>> done = cuda.Event().record(cuda.Stream())
    """

    def __init__(self, timing: bool = False) -> None:
        self.timing = timing
        self._context: Context | None = None
        self._handle = 0

    def record(self, stream: AnyStream) -> "Event":
        """Marks the work queued on the stream so far, and returns this event.

        Raises
        ------
        RuntimeError
            If the stream is capturing a graph.
        ValueError
            If it was first recorded on another GPU.

        Examples
        --------
        >>> cuda.Event().record(cuda.Stream()).synchronize()
        """
        target = Stream.wrap(stream)
        if self._context not in (None, target.context):
            raise ValueError(f"this event belongs to another GPU than stream {target.name!r}")
        with target.context:
            target._refuse_capture()
            if self._context is None:
                self._handle = driver.cuEventCreate(0 if self.timing else cu.CU_EVENT_DISABLE_TIMING)
                self._context = target.context
                weakref.finalize(self, self._context.destroy, driver.cuEventDestroy, self._handle).atexit = False
            driver.cuEventRecord(self._handle, target._handle)
        return self

    def query(self) -> bool:
        """Whether the marked work has ended. An event that was never recorded has.

        Raises
        ------
        CudaError
            If the work has failed.

        Examples
        --------
        >>> cuda.Event().query()
        True
        """
        try:
            self._call(driver.cuEventQuery, self._handle)
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_NOT_READY:
                raise
            return False
        return True

    def synchronize(self) -> None:
        """Waits for the marked work.

        Examples
        --------
        >>> cuda.Event().synchronize()
        """
        self._call(driver.cuEventSynchronize, self._handle)

    def precede(self, stream: AnyStream) -> None:
        """Makes work queued on the stream from now on come after the marked work. The host does not wait.

        Examples
        --------
        >>> cuda.Event().record(cuda.Stream()).precede(cuda.Stream())
        """
        target = Stream.wrap(stream)
        if self._context is not None:
            with target.context:
                driver.cuStreamWaitEvent(target.handle, self._handle, 0)

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`, as in CUDA and PyTorch. Waits for both.

        Parameters
        ----------
        end : Event
            The later one.

        Raises
        ------
        ValueError
            Unless both were made with `timing=True`, and recorded.

        Examples
        --------
        >>> stream = cuda.Stream()
        >>> start, end = (cuda.Event(timing=True).record(stream) for _ in range(2))
        >>> start.elapsed_time(end) >= 0
        True
        """
        if not all(event.timing and event._context for event in (self, end)):
            raise ValueError("both events must be made with timing=True, and recorded")
        self.synchronize()
        end.synchronize()
        milliseconds = ctypes.c_float()
        self._call(driver.cuEventElapsedTime, ctypes.addressof(milliseconds), self._handle, end._handle)
        return milliseconds.value

    def _call(self, function: Function, *arguments: int) -> None:
        if self._context is not None:
            with self._context:
                function(*arguments)

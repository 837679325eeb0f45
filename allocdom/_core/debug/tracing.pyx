"""`trace`: the block in which events are recorded."""

import os

cimport cython

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.trace_writer cimport recording, start_recording, stop_recording
from allocdom._core.ownership.allocation cimport Allocation, find_allocation, record_allocation


cdef bint note_existing(Allocation* allocation, void* unused) noexcept:
    record_allocation(allocation)
    return False


@cython.final
cdef class trace:
    """A `with` block that records allocations, frees, pool growth, stream use and refusals in a file.

    What is live when it starts comes first.

    Parameters
    ----------
    path : path-like
        The file to write.
    sites : bool
        Whether to record the line that made each allocation.

    Raises
    ------
    RuntimeError
        If a trace is being recorded already.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> with ad.trace("example.trace"):
    ...     copy = buf.copy()
    """

    cdef object path, file
    cdef bint sites

    def __init__(self, path, *, bint sites=True):
        self.path, self.sites = os.fspath(path), sites

    def __enter__(self):
        if recording.session:
            raise RuntimeError("a trace is already being recorded")
        self.file = open(self.path, "wb", 0)
        cdef int descriptor = self.file.fileno()
        with cython.critical_section(bookkeeping_lock):
            start_recording(descriptor, self.sites)
            find_allocation(note_existing, NULL)
        return self

    def __exit__(self, error_type, error, stack, /):
        with self.file, cython.critical_section(bookkeeping_lock):
            if recording.session:
                stop_recording()

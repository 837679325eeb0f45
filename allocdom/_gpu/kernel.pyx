"""Users' own kernels, launched under guard."""

import numpy as np

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.dispatch.queue cimport as_views
from allocdom._core.ownership.view cimport View
from allocdom._gpu.commands cimport KernelStep
from allocdom._gpu.launches cimport launch_of_steps
from allocdom._gpu.stream cimport GpuStream

from allocdom._gpu.device import KernelSource

cdef type SCALAR = np.generic


cdef bint is_listed(object buffer, list buffers) noexcept:
    for listed in buffers:
        if listed is buffer:
            return True
    return False


cdef bytes bytes_of(object scalar):
    """`tobytes` would make an array first."""
    cdef Py_buffer view
    PyObject_GetBuffer(scalar, &view, PyBUF_SIMPLE)
    try:
        return (<char*>view.buf)[:view.len]
    finally:
        PyBuffer_Release(&view)


cdef class Kernel:
    """A back end's subclass sets `backend`."""

    cdef readonly str source, name
    cdef readonly tuple options
    cdef dict loaded  # by device

    def __init__(self, str source not None, str name not None, options=()):
        self.source, self.name, self.loaded = source, name, {}
        self.options = (options,) if isinstance(options, str) else tuple(options)

    def __reduce__(self):
        return type(self), (self.source, self.name, self.options)

    def __call__(self, grid, block, *args, stream, read=(), write=(), shared_bytes=0, wait=False):
        """Queues a launch.

        Parameters
        ----------
        grid, block : int or sequence of int
            The number of groups, and the number of threads in each.
        *args
            Buffers, which are passed as pointers; NumPy scalars; and bytes, for structs.
        read, write : iterable of Buffer
            What the kernel reads and writes. Each buffer argument must be in one of them.
        shared_bytes : int
            Dynamic shared memory for each group.

        Raises
        ------
        TypeError
            If the arguments do not have the sizes of the kernel's parameters.
        ValueError
            If a buffer is not listed.
        """
        cdef GpuStream queue = stream if isinstance(stream, GpuStream) else self.backend.wrap_stream(stream)
        cdef list reads = as_views(read, "read"), writes = as_views(write, "write"), values = [], given = []
        cdef KernelStep step = KernelStep.__new__(KernelStep)
        for argument in args:
            if isinstance(argument, View):
                if not (is_listed(argument, reads) or is_listed(argument, writes)):
                    raise ValueError(f"argument {len(values)} of {self.name} is a buffer: list it in read= or write=")
                values.append(<size_t>(<View>argument).data)
                given.append(sizeof(size_t))
            elif isinstance(argument, SCALAR) or type(argument) is bytes:
                values.append(argument if type(argument) is bytes else bytes_of(argument))
                given.append(len(values[len(values) - 1]))
            else:
                raise TypeError(
                    "a kernel takes buffers, NumPy scalars such as np.int32(5), and bytes, "
                    f"not {type(argument).__name__}"
                )
        function, sizes = self.loaded.get(queue.gpu) or self.load(queue)
        if sizes is not None and sizes != given:
            raise TypeError(f"{self.name} takes parameters of {sizes} bytes, but the arguments have {given}")
        step.set_launch(function, grid, block, shared_bytes)
        step.set_arguments(values)
        queue.submit(launch_of_steps((step,)), reads, writes, deadline_of(wait))

    cdef tuple load(self, GpuStream queue):
        if queue.gpu.backend is not self.backend:
            raise TypeError(f"this {self.backend.title} kernel cannot run on stream {queue.name!r}")
        return self.loaded.setdefault(queue.gpu, queue.gpu.load(KernelSource(self.source, self.name, self.options)))

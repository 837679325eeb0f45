"""The function that CuPy calls for each array's device memory."""

cimport cython

from allocdom._gpu.lending cimport Lender

from allocdom._gpu.lending import Block
from allocdom.cuda import Stream
from allocdom.cuda._constants import CU_STREAM_PER_THREAD
from allocdom.cuda._exchange import gpu

cdef Py_ssize_t MOST_STREAMS = 64


@cython.final
cdef class CupyAllocator:
    """`cuda` is the module `cupy.cuda`."""

    cdef object domain, get_device_id, get_current_stream, UnownedMemory, MemoryPointer
    cdef dict lenders  # by device and handle. Each keeps its stream alive, so the handle cannot come to name another.

    def __cinit__(self, domain, cuda):
        self.domain, self.lenders = domain, {}
        self.get_device_id, self.get_current_stream = cuda.get_device_id, cuda.get_current_stream
        self.UnownedMemory, self.MemoryPointer = cuda.UnownedMemory, cuda.MemoryPointer

    def __call__(self, nbytes):
        device = self.get_device_id()
        stream = self.get_current_stream(device)
        key = device, stream.ptr
        cdef Lender lender = self.lenders.get(key)
        if lender is None and stream.ptr != CU_STREAM_PER_THREAD:  # On another thread, that is another stream.
            if len(self.lenders) >= MOST_STREAMS:
                self.lenders.clear()
            lender = self.lenders[key] = Lender(self.domain, Stream.wrap(stream, device))
        block = Block(self.domain, nbytes, gpu(device)) if lender is None else lender.take(nbytes)
        return self.MemoryPointer(self.UnownedMemory(block.ptr, nbytes, block, device), 0)

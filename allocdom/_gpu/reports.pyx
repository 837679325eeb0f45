"""The pinned memory in which kernels report trouble. It is zero whenever it is free, so a call need not clear it."""

import numpy as np

cimport cython
from libc.string cimport memset

from allocdom._core.memory.pool cimport pool_give, pool_take
from allocdom._core.memory.source cimport Source


@cython.final
@cython.no_gc_clear
cdef class ZeroedSource(Source):
    cdef Source pinned

    def __cinit__(self, Source pinned):
        self.pinned, self.quantum, self.max_cached, self.waits_for_device = pinned, 64, 256 << 20, True

    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept:
        return self.pinned.range_size(needed, held)

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return <uint64_t>memset(<void*>self.pinned.acquire(size), 0, size)

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        self.pinned.release(address, size)


@cython.final
cdef class Reports:
    """One device's. Its methods run under `bookkeeping_lock`."""

    def __cinit__(self, Source pinned, device):
        self.pool = Pool(ZeroedSource(pinned), "pinned", device)

    cdef uint64_t take(self, Py_ssize_t nbytes) except 0:
        cdef uint64_t address = pool_take(self.pool, nbytes, 64, False)
        if address == 0:
            raise MemoryError("no pinned memory is left for the failure codes of a routine")
        return address

    cdef object read_and_return(self, uint64_t address, Py_ssize_t nbytes):
        """A copy of the report, or None if nothing was reported."""
        cdef bint is_written = (<uint64_t*>address)[0] != 0
        try:
            return np.frombuffer((<char*>address)[:nbytes], np.int32) if is_written else None
        finally:
            if is_written:
                memset(<void*>address, 0, nbytes)
            pool_give(self.pool, address, nbytes)

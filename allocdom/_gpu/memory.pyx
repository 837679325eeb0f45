"""The sources and places of an accelerator's memory."""

import os

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout, largest_size
from allocdom._core.memory.places cimport Place, find_place
from allocdom._core.memory.pool cimport all_pools
from allocdom._core.memory.source cimport GRANULE
from allocdom._gpu.blocking_copy cimport copy_and_wait
from allocdom._gpu.launches cimport Placed
from allocdom._gpu.lending cimport order_after_consumers, reclaim_returned

from allocdom._core.memory.places import HOST_KINDS


cdef class GpuSource(Source):
    def __cinit__(self):
        self.quantum, self.max_cached, self.waits_for_device = 256, largest_size, True

    cdef int check_usable(self) except -1:
        """The pool asks when its cache has failed it, which is when memory that was lent out is wanted again."""
        return reclaim_returned(self.gpu)


cdef class SlabSource(GpuSource):
    """Memory from a driver's plain calls. `allocate(nbytes)` gives an address, or raises MemoryError."""

    def __init__(self, str kind, allocate, free):
        self.allocate, self.free = allocate, free
        if kind == "pinned":
            self.max_cached = 4ULL << 30

    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept:
        return max(needed, <uint64_t>GRANULE)

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return self.allocate(size)

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        self.free(address)


@cython.final
cdef class GpuPlace(Place):
    cdef object gpu
    cdef Place pinned

    def __init__(self, str kind, label, device):
        Place.__init__(self, kind, label)
        self.gpu, self.backend, self.address_space = device, device.backend, device.address_space

    cdef Source new_source(self):
        cdef GpuSource source = self.gpu.new_source(self.kind)
        source.gpu = self.gpu
        return source

    def check_pointer(self, address):
        self.gpu.check_pointer(self.kind, address)

    cdef Place staging_place(self):
        if self.pinned is None:
            self.pinned = find_place("pinned", self.device)
        return self.pinned

    cdef bint copy_now(
        self, Layout* target, int target_dtype, Place target_place, Layout* source, int source_dtype,
        Place source_place, list leases,
    ) except -1:
        cdef Placed to = Placed(target, target_dtype, <PyObject*>target_place, True, False)
        return copy_and_wait(self.gpu, to, Placed(source, source_dtype, <PyObject*>source_place, False, False), leases)

    cdef int follow_consumers(self, uint64_t allocation_id, object holder) except -1:
        return order_after_consumers(allocation_id, holder)


def empty_pools_in_child():
    # With nothing cached, every allocation reaches `check_usable`.
    for pool in all_pools():
        if pool.kind not in HOST_KINDS:
            pool.trim()
            pool.max_cached = 0


os.register_at_fork(after_in_child=empty_pools_in_child)

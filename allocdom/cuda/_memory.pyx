"""The sources of pinned, managed and device memory."""

import functools

cimport cython
from libc.stdint cimport uint64_t

from allocdom._core.memory.source cimport GRANULE
from allocdom._gpu.memory cimport GpuSource, SlabSource
from allocdom.cuda._driver cimport Context, Function, check_process, may_call_driver

from allocdom.cuda import _constants as cu
from allocdom.cuda._driver import driver
from allocdom.errors import CudaError

# Each granule costs three driver calls, so a pool that has outgrown its first small ranges maps large ones.
cdef uint64_t WIDE_RANGE = 1ULL << 30, LARGE_GRANULE = 32 << 20
cdef dict managed_bytes = {}  # by device


cdef class DriverSlabs(SlabSource):
    """Device memory comes in slabs only where the virtual memory calls are unsupported."""

    cdef Context context
    cdef tuple flags

    def __init__(self, str kind, Context context):
        if kind == "pinned":
            allocate, free = driver.cuMemHostAlloc, driver.cuMemFreeHost
            self.flags = (cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP,)
        elif kind == "managed":
            allocate, free, self.flags = driver.cuMemAllocManaged, driver.cuMemFree, (cu.CU_MEM_ATTACH_GLOBAL,)
        else:
            allocate, free, self.flags = driver.cuMemAlloc, driver.cuMemFree, ()
        self.context = context
        SlabSource.__init__(self, kind, allocate, functools.partial(context.destroy, free))

    cdef int check_usable(self) except -1:
        check_process()
        return SlabSource.check_usable(self)

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return self.context.request(self.allocate, size, *self.flags)


@cython.final
cdef class ManagedSlabs(DriverSlabs):
    cdef uint64_t acquire(self, uint64_t size) except 0:
        # The driver would oversubscribe, and does not count managed memory until the GPU has touched it.
        free, total = self.context.request(driver.cuMemGetInfo)
        if size > min(free, total - managed_bytes.get(self.context.device, 0)):
            raise MemoryError("managed memory may not exceed the GPU's free memory")
        cdef uint64_t address = DriverSlabs.acquire(self, size)
        managed_bytes[self.context.device] = managed_bytes.get(self.context.device, 0) + size
        return address

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        managed_bytes[self.context.device] -= size
        DriverSlabs.release(self, address, size)


@cython.final
@cython.no_gc_clear
cdef class VirtualSource(GpuSource):
    """Device memory in reserved ranges. Each granule is a mapping of its own, because only those can be unmapped."""

    cdef Context context
    cdef bytes properties
    cdef list access    # a CUmemAccessDesc for the device, and for each peer that can reach it
    cdef dict ranges    # the size of each, by its address
    cdef set stuck      # granules that the driver failed to unmap
    cdef Function unmap, free_addresses

    def __init__(self, Context context):
        self.context, self.ranges, self.stuck = context, {}, set()
        self.unmap, self.free_addresses = driver.cuMemUnmap, driver.cuMemAddressFree
        location = location_of(context.device)
        self.properties = bytes(cu.CUmemAllocationProp(cu.CU_MEM_ALLOCATION_TYPE_PINNED, 0, location))
        self.access = [
            bytes(cu.CUmemAccessDesc(location_of(peer), cu.CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
            for peer in range(driver.cuDeviceGetCount())
            if peer == context.device or driver.cuDeviceCanAccessPeer(driver.cuDeviceGet(peer), context.ordinal)
        ]
        self.granule = max(context.request(driver.cuMemGetAllocationGranularity, self.properties, 0), GRANULE)

    cdef int check_usable(self) except -1:
        check_process()
        return GpuSource.check_usable(self)

    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept:
        cdef uint64_t size = GpuSource.range_size(self, needed, held)
        return size if size < WIDE_RANGE else (size + LARGE_GRANULE - 1) // LARGE_GRANULE * LARGE_GRANULE

    cdef uint64_t granule_of(self, uint64_t range_size) noexcept:
        cdef bint is_wide = range_size >= WIDE_RANGE and range_size % LARGE_GRANULE == 0
        return LARGE_GRANULE if is_wide and LARGE_GRANULE % self.granule == 0 else self.granule

    cdef uint64_t granule_at(self, uint64_t address) noexcept:
        for start, size in self.ranges.items():
            if start <= address < start + size:
                return self.granule_of(size)
        return self.granule

    cdef uint64_t acquire(self, uint64_t size) except 0:
        address = self.context.request(driver.cuMemAddressReserve, size, self.granule, 0, 0)
        self.ranges[address] = size
        return address

    cdef int commit(self, uint64_t address, uint64_t size) except -1:
        cdef uint64_t mapped = 0, granule = self.granule_at(address)
        request = self.context.request
        try:
            while mapped < size:
                if address + mapped in self.stuck:
                    self.stuck.remove(address + mapped)
                    mapped += granule
                    continue
                handle = request(driver.cuMemCreate, granule, self.properties, 0)
                try:
                    request(driver.cuMemMap, address + mapped, granule, 0, handle, 0)
                    mapped += granule
                finally:
                    driver.cuMemRelease(handle)  # The mapping alone now keeps the memory.
            request(driver.cuMemSetAccess, address, size, b"".join(self.access), len(self.access))
        except BaseException:
            self.decommit(address, mapped)
            raise
        return 0

    cdef void decommit(self, uint64_t address, uint64_t size) noexcept:
        cdef uint64_t i, granule = self.granule_at(address)
        for i in range(size // granule if may_call_driver() else 0):
            try:
                self.context.request(self.unmap, address + i * granule, granule)
            except CudaError:  # Trying again later could take it from under a new block.
                self.stuck.add(address + i * granule)

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        for start in [start for start in self.stuck if address <= start < address + size]:
            self.stuck.remove(start)
            self.context.destroy(self.unmap, start, self.granule_of(size))
        del self.ranges[address]
        self.context.destroy(self.free_addresses, address, size)


cdef object location_of(int device):
    return cu.CUmemLocation(cu.CU_MEM_LOCATION_TYPE_DEVICE, device)


def new_source(str kind, Context context):
    if kind == "device" and context.attribute(cu.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
        return VirtualSource(context)
    return (ManagedSlabs if kind == "managed" else DriverSlabs)(kind, context)

"""The sources and places of pinned, managed and device memory."""

import os

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memset

from allocdom._core.array.layout cimport Layout, largest_size
from allocdom._core.memory.places cimport Place, find_place
from allocdom._core.memory.pool cimport all_pools
from allocdom._core.memory.source cimport GRANULE, Source
from allocdom.cuda._driver cimport OUT_OF_MEMORY, Context, Function, check_process, may_call_driver
from allocdom.cuda._region cimport region_of

from allocdom._core.memory.places import HOST_KINDS
from allocdom.cuda._driver import context_of, driver
from allocdom.errors import CudaError, CudaUnavailableError


cdef enum:
    HAS_MANAGED_MEMORY = 83
    CONCURRENT_MANAGED_ACCESS = 89
    HAS_VIRTUAL_MEMORY = 102
    PORTABLE_AND_MAPPED = 3
    ATTACH_GLOBAL = 1

cdef struct AllocationProperties:  # CUmemAllocationProp
    int type, handle_types, location_type, location_id
    void* windows_metadata
    uint64_t flags

cdef struct AccessDescription:  # CUmemAccessDesc
    int location_type, location_id, flags


cdef class CudaSource(Source):
    cdef Context context

    def __cinit__(self, Context context):
        self.context = context
        self.quantum = 256
        self.max_cached = largest_size

    cdef int check_usable(self) except -1:
        return check_process()

    cdef uint64_t request(self, Function function, tuple arguments) except 0:
        try:
            with self.context:
                return function(*arguments)
        except CudaError as error:
            if error.code == OUT_OF_MEMORY:
                raise MemoryError(str(error)) from None
            raise


cdef class SlabSource(CudaSource):
    """Device memory, where the virtual memory calls are unsupported."""

    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept:
        return max(needed, <uint64_t>GRANULE)

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return self.request(driver.cuMemAlloc, (size,))

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        self.context.destroy(driver.cuMemFree, address)


cdef class PinnedSource(SlabSource):
    def __cinit__(self, Context context):
        self.max_cached = 4ULL << 30

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return self.request(driver.cuMemHostAlloc, (size, PORTABLE_AND_MAPPED))

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        self.context.destroy(driver.cuMemFreeHost, address)


cdef dict managed_bytes = {}  # by device


cdef class ManagedSource(SlabSource):
    cdef uint64_t acquire(self, uint64_t size) except 0:
        # The driver would oversubscribe, and does not count managed memory until the GPU has touched it.
        with self.context:
            free, total = driver.cuMemGetInfo()
        if size > min(free, total - managed_bytes.get(self.context.device, 0)):
            raise MemoryError("managed memory may not exceed the GPU's free memory")
        cdef uint64_t address = self.request(driver.cuMemAllocManaged, (size, ATTACH_GLOBAL))
        managed_bytes[self.context.device] = managed_bytes.get(self.context.device, 0) + size
        return address

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        managed_bytes[self.context.device] -= size
        SlabSource.release(self, address, size)


cdef class VirtualSource(CudaSource):
    """Device memory in reserved ranges. Each granule is a mapping of its own, because only those can be unmapped."""

    cdef AllocationProperties properties
    cdef Function create, map, unmap, release_handle, set_access

    def __cinit__(self, Context context):
        memset(&self.properties, 0, sizeof(AllocationProperties))
        self.properties.type = self.properties.location_type = 1
        self.properties.location_id = context.device
        self.create, self.map, self.unmap = driver.cuMemCreate, driver.cuMemMap, driver.cuMemUnmap
        self.release_handle, self.set_access = driver.cuMemRelease, driver.cuMemSetAccess
        with context:
            self.granule = max(driver.cuMemGetAllocationGranularity(<size_t>&self.properties, 0), GRANULE)

    cdef uint64_t acquire(self, uint64_t size) except 0:
        return self.request(driver.cuMemAddressReserve, (size, self.granule, 0, 0))

    cdef int commit(self, uint64_t address, uint64_t size) except -1:
        cdef AccessDescription access = AccessDescription(1, self.context.device, 3)
        cdef uint64_t mapped = 0, handle
        cdef int status = 0
        cdef Function last = None
        self.context.push()
        while mapped < size and not status:
            last, status = self.create, self.create.status(<uint64_t>&handle, self.granule, <uint64_t>&self.properties)
            if not status:
                last, status = self.map, self.map.status(address + mapped, self.granule, 0, handle)
                mapped += 0 if status else self.granule
                # The mapping alone now keeps the memory.
                self.release_handle.check_quietly(self.release_handle.status(handle))
        if not status:
            last, status = self.set_access, self.set_access.status(address, size, <uint64_t>&access, 1)
        if status:
            self.unmap_granules(address, mapped)
        self.context.pop()
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"{last.name} found no memory left on GPU {self.context.device}")
        return last.check(status)

    cdef void unmap_granules(self, uint64_t address, uint64_t size) noexcept:
        cdef uint64_t i
        for i in range(size // self.granule):
            self.unmap.check_quietly(self.unmap.status(address + i * self.granule, self.granule))

    cdef void decommit(self, uint64_t address, uint64_t size) noexcept:
        if may_call_driver():
            self.unmap_granules(address, size)  # The virtual memory calls need no context.

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        self.context.destroy(driver.cuMemAddressFree, address, size)


def has_safe_managed_memory(Context context):
    return bool(context.attribute(HAS_MANAGED_MEMORY) and context.attribute(CONCURRENT_MANAGED_ACCESS))


@cython.final
cdef class CudaPlace(Place):
    cdef Context context
    cdef object copier, locator

    def __init__(self, str kind, int device, copier, locator):
        Place.__init__(self, kind, device)
        self.context = context_of(device)
        self.copier, self.locator = copier, locator
        if kind == "managed" and not has_safe_managed_memory(self.context):
            raise CudaUnavailableError(
                f"on GPU {device} the host cannot touch managed memory while kernels run, so no guard could make it "
                "safe. Use pinned and device memory."
            )

    cdef Source new_source(self):
        if self.kind == "pinned":
            return PinnedSource(self.context)
        if self.kind == "managed":
            return ManagedSource(self.context)
        return VirtualSource(self.context) if self.context.attribute(HAS_VIRTUAL_MEMORY) else SlabSource(self.context)

    def check_pointer(self, address):
        kind, device = self.locator(address)
        if kind != self.kind or (kind == "device" and device != self.device):
            raise ValueError(f"{address:#x} is {kind} memory of GPU {device}, not {self.kind} of GPU {self.device}")

    cdef Place staging_place(self):
        return find_place("pinned", self.device)

    cdef int copy_now(
        self, Layout* target, int target_dtype, Place target_place, Layout* source, int source_dtype,
        Place source_place,
        list leases,
    ) except -1:
        self.copier(
            region_of(target, target_dtype, target_place), region_of(source, source_dtype, source_place), leases
        )
        return 0


def empty_pools_in_child():
    # With nothing cached, every allocation reaches `check_usable`.
    for pool in all_pools():
        if pool.kind not in HOST_KINDS:
            pool.trim()
            pool.max_cached = 0


os.register_at_fork(after_in_child=empty_pools_in_child)

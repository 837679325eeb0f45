"""Sources: where a pool gets large ranges, and gives them back."""

from libc.string cimport memcmp, memset

from allocdom._core.base cimport system


cdef enum:
    PAGE = 4096
    STRETCH = 64 << 10  # One written page has this much zeroed, so that a full block costs few looks.

cdef uint64_t SMALL_POOL = 32 << 20
cdef uint64_t WIDEST_RANGE = 64ULL << 30
cdef char page_of_zeros[PAGE]


cdef class Source:
    """The contract of a source.

    `acquire` and `commit` raise MemoryError when memory runs out, and hold nothing after any error.
    `acquire` and `release` may block and give up the GIL. So may `commit` and `decommit`, if `waits_for_device` is set.
    """

    def __cinit__(self):
        self.slab_unit = 64 << 10

    cdef int check_usable(self) except -1:
        return 0

    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept:
        """How large a range to acquire for `needed` bytes, when the pool's ranges total `held`."""
        if held + needed <= SMALL_POOL:
            return max(needed, held)
        if system.addresses_are_scarce():
            return max(needed, held // 4)
        # One wide range lets all later neighbours merge, and costs only address space.
        return max(needed, 256 * min(held + needed, WIDEST_RANGE // 256))

    cdef uint64_t granule_of(self, uint64_t range_size) noexcept:
        """The unit of `commit` in a range of this size, which must be a multiple of it."""
        return self.granule

    cdef uint64_t acquire(self, uint64_t size) except 0:
        raise NotImplementedError

    cdef int commit(self, uint64_t address, uint64_t size) except -1:
        return 0

    cdef void decommit(self, uint64_t address, uint64_t size) noexcept:
        pass

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        pass

    cdef bint is_resident(self, uint64_t granule) noexcept:
        """False only if the granule has no pages yet, and stays usable and reads as zeros after `decommit`."""
        return True

    cdef void zero(self, uint64_t address, uint64_t size) noexcept:
        memset(<void*>address, 0, size)


cdef class HostSource(Source):
    """Anonymous private pages."""

    def __cinit__(self):
        self.granule = GRANULE
        self.quantum = 64
        self.stagger = 5 * 64
        self.max_cached = 1 << 30
        self.commits_zeros = self.has_pages = True

    cdef uint64_t acquire(self, uint64_t size) except 0:
        # The last granule, which a block seldom fills, takes small pages. So a small domain stays small.
        cdef uint64_t address = system.reserve_addresses(size, GRANULE, size - GRANULE)
        if address == 0:
            raise MemoryError("the system has no address space left")
        return address

    cdef int commit(self, uint64_t address, uint64_t size) except -1:
        if not system.commit_pages(address, size):
            raise MemoryError("the system refused to commit the memory")
        return 0

    cdef void decommit(self, uint64_t address, uint64_t size) noexcept:
        system.discard_pages(address, size)

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        system.release_addresses(address, size)

    cdef bint is_resident(self, uint64_t granule) noexcept:
        return system.any_page_is_resident(granule, GRANULE)

    cdef void zero(self, uint64_t address, uint64_t size) noexcept:
        """Writes only where it finds something. Reading a page that was never written takes no memory."""
        cdef uint64_t end = address + size, written = address, length
        while address < end:
            length = min(end, (address | (PAGE - 1)) + 1) - address
            if (<char*>address)[length - 1] or memcmp(<void*>address, page_of_zeros, length):
                address = min(end, (address | (STRETCH - 1)) + 1)
                continue
            if written < address:
                memset(<void*>written, 0, address - written)
            written = address = address + length
        memset(<void*>written, 0, end - written)

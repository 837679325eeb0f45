"""Sources: where a pool gets large ranges, and gives them back."""

from allocdom._core.base cimport system

cdef uint64_t SMALL_POOL = 32 << 20
cdef uint64_t WIDEST_RANGE = 64ULL << 30


cdef class Source:
    """The contract of a source.

    `acquire` and `commit` raise MemoryError when memory runs out, and hold nothing after any error.
    `acquire` and `release` may block and give up the GIL. `commit` and `decommit` must keep it: the
    pool would hand the granule to another thread meanwhile.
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

    cdef uint64_t acquire(self, uint64_t size) except 0:
        raise NotImplementedError

    cdef int commit(self, uint64_t address, uint64_t size) except -1:
        return 0

    cdef void decommit(self, uint64_t address, uint64_t size) noexcept:
        pass

    cdef void release(self, uint64_t address, uint64_t size) noexcept:
        pass


cdef class HostSource(Source):
    """Anonymous private pages."""

    def __cinit__(self):
        self.granule = GRANULE
        self.quantum = 64
        self.stagger = 5 * 64
        self.max_cached = 1 << 30
        self.commits_zeros = True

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

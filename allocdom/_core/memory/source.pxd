from libc.stdint cimport uint64_t


cdef enum:
    GRANULE = 2 << 20
    MAX_ALIGNMENT = 2 << 20

cdef class Source:
    cdef uint64_t granule      # the unit of `commit`, a power of two; 0 if ranges are slabs, which come and go whole
    cdef uint64_t quantum      # every block's size and address are multiples of this
    cdef uint64_t stagger      # added to large blocks, so that neighbours start in different cache sets
    cdef uint64_t max_cached   # the default for pools
    cdef uint64_t slab_unit, range_alignment
    cdef bint never_reuses     # every block has a fresh range of its own
    cdef bint commits_zeros    # the host can touch committed memory, and finds zeros
    cdef bint has_pages        # it is the process's own memory, of which any page can go back, with no GIL
    cdef bint waits_for_device  # giving memory back does, and `commit` and `decommit` may give up the GIL

    cdef int check_usable(self) except -1
    cdef uint64_t range_size(self, uint64_t needed, uint64_t held) noexcept
    cdef uint64_t granule_of(self, uint64_t range_size) noexcept
    cdef uint64_t acquire(self, uint64_t size) except 0
    cdef int commit(self, uint64_t address, uint64_t size) except -1
    cdef void decommit(self, uint64_t address, uint64_t size) noexcept
    cdef void release(self, uint64_t address, uint64_t size) noexcept
    cdef bint is_resident(self, uint64_t granule) noexcept
    cdef void zero(self, uint64_t address, uint64_t size) noexcept


cdef class HostSource(Source):
    pass

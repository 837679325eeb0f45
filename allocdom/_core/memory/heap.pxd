cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from allocdom._core.base.interval_tree cimport Node
from allocdom._core.memory.arena cimport Arena
from allocdom._core.memory.source cimport Source


cdef struct Region

cdef struct Granule:
    Granule* older  # links of the idle list
    Granule* newer
    Region* region
    int64_t idle_since
    uint32_t blocks
    unsigned char committed
    unsigned char evicted  # was given back to keep the peak down
    unsigned char resident  # the system was seen to have pages behind it

cdef struct Region:
    Node node  # its addresses
    Node among_all  # the same, among those of every heap
    Region* next_unused
    Granule* granules
    uint64_t granule_size
    uint64_t committed  # granules
    uint64_t touched    # granules below this index have been committed at some time


@cython.final
cdef class Heap:
    cdef Source source
    cdef str label
    cdef uint32_t id, traced_in
    cdef Arena arena
    cdef Node* regions
    cdef Region* unused
    cdef Granule* oldest_idle
    cdef Granule* newest_idle
    cdef uint64_t addresses, reserved, peak_reserved

    cdef uint64_t take_committed(self, uint64_t size, uint64_t alignment) noexcept
    cdef uint64_t take_growing(self, uint64_t size, uint64_t alignment, bint zeroed) except 0
    cdef void clear(self, uint64_t address, uint64_t size) noexcept
    cdef void give(self, uint64_t address, uint64_t size, int64_t now) noexcept
    cdef void shrink(self, uint64_t target, int64_t idle_before) noexcept
    cdef void introduce(self, uint64_t root) noexcept
    cdef uint64_t largest_free(self) noexcept
    cdef uint64_t occupied(self) noexcept
    cdef int check(self) except -1


cdef bint is_pooled(uint64_t address) noexcept

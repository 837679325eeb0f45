cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from allocdom._core.base.interval_tree cimport Node
from allocdom._core.memory.arena cimport Arena
from allocdom._core.memory.granules cimport Footprint, Region
from allocdom._core.memory.source cimport Source


# How many bytes a heap that grows should keep reserved, the new block included.
cdef struct Bounds:
    uint64_t floor     # no fewer
    uint64_t ceiling   # no more, if any can go back
    uint64_t generous  # up to here, the free pages between blocks stay


@cython.final
cdef class Heap:
    cdef Footprint footprint
    cdef Source source
    cdef str label
    cdef uint32_t id, traced_in
    cdef Arena arena
    cdef Node* regions
    cdef Region* unused
    cdef uint64_t addresses
    cdef bint has_decayed  # and may have regions with nothing committed
    cdef int resizing_process
    cdef unsigned long resizing_thread

    cdef uint64_t take_committed(self, uint64_t size, uint64_t alignment) noexcept
    cdef uint64_t take_growing(self, uint64_t size, uint64_t alignment, bint zeroed, Bounds bounds) except 0
    cdef void clear(self, uint64_t address, uint64_t size) noexcept
    cdef void split(self, uint64_t address) noexcept
    cdef void give(self, uint64_t address, uint64_t size, int64_t now) noexcept nogil
    cdef void shrink(self, uint64_t target) noexcept
    cdef void decay(self, uint64_t target, int64_t idle_before) noexcept nogil
    cdef void introduce(self, uint64_t root) noexcept
    cdef uint64_t largest_free(self) noexcept
    cdef uint64_t occupied(self) noexcept
    cdef int check(self) except -1


cdef bint is_pooled(uint64_t address) noexcept

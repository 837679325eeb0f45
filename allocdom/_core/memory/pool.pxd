cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from allocdom._core.base.system cimport coarse_nanoseconds, mark_unusable, mark_usable
from allocdom._core.memory.heap cimport Heap


cdef enum:
    SLOT_DEPTH = 5
    LARGE_BLOCK = 128 << 10

cdef struct Slot:
    uint64_t size
    uint64_t count
    int64_t freed_at  # kept for large blocks only
    uint64_t addresses[SLOT_DEPTH]

cdef struct Cache:
    uint64_t filled  # a bit for each slot that may hold blocks
    Slot slots[64]


@cython.final
cdef class Pool:
    cdef readonly str kind
    cdef readonly int device
    cdef Heap heap
    cdef uint64_t quantum, stagger
    cdef uint64_t in_use, peak_in_use, pending, hits, misses
    cdef uint64_t cache_limit, floor
    cdef int64_t decay_nanoseconds, next_decay
    cdef Cache caches[2]  # small blocks, then large ones
    cdef object __weakref__

    cdef uint64_t take_uncached(self, uint64_t size, uint64_t alignment, bint zeroed) except? 1
    cdef void give_uncached(self, uint64_t address, uint64_t size) noexcept
    cdef void decay_idle(self) noexcept
    cdef void shed_excess(self) noexcept


cdef list all_pools()
cdef int collect_pending(bint wait) except -1
cdef list pending_work_hooks, trim_hooks


cdef inline uint64_t block_size(Pool pool, uint64_t nbytes) noexcept:
    cdef uint64_t size = ((nbytes - (nbytes > 0)) | (pool.quantum - 1)) + 1
    return size + pool.stagger if size >= 16384 and size % 4096 == 0 else size


cdef inline uint64_t slot_index(uint64_t size) noexcept:
    return size >> 6 if size < 4096 else (size >> 6) * 0x9E3779B97F4A7C15ULL >> 58


cdef inline Slot* cached_slot(Pool pool, uint64_t nbytes, uint64_t alignment) noexcept:
    """The slot whose newest block would serve, or NULL."""
    cdef uint64_t size = block_size(pool, nbytes)
    cdef Slot* slot = &pool.caches[size >= LARGE_BLOCK].slots[slot_index(size)]
    return slot if slot.size == size and slot.count and not slot.addresses[slot.count - 1] & (alignment - 1) else NULL


cdef inline uint64_t hand_out(Pool pool, uint64_t address, uint64_t nbytes) noexcept:
    pool.in_use += nbytes
    pool.peak_in_use = max(pool.peak_in_use, pool.in_use)
    if pool.stagger:  # host memory
        mark_usable(address, nbytes)
    return address


cdef inline void zero_block(Pool pool, uint64_t address, uint64_t size) noexcept:
    if size < LARGE_BLOCK:
        memset(<void*>address, 0, size)
    else:
        pool.heap.clear(address, size)


cdef inline uint64_t take_cached(Pool pool, Slot* slot, uint64_t nbytes, bint zeroed) noexcept:
    slot.count -= 1
    pool.hits += 1
    cdef uint64_t address = hand_out(pool, slot.addresses[slot.count], nbytes)
    if zeroed:
        zero_block(pool, address, nbytes)
    return address


cdef inline uint64_t pool_take(Pool pool, uint64_t nbytes, uint64_t alignment, bint zeroed, int64_t now) except? 1:
    """A block's address, or 0 if memory has run out."""
    cdef Slot* slot = cached_slot(pool, nbytes, alignment)
    cdef uint64_t address
    if slot:
        address = take_cached(pool, slot, nbytes, zeroed)
    else:
        address = pool.take_uncached(block_size(pool, nbytes), alignment, zeroed)
        if address == 0:
            return 0
        hand_out(pool, address, nbytes)
    if now >= pool.next_decay:
        pool.decay_idle()
    return address


cdef inline void pool_give(Pool pool, uint64_t address, uint64_t nbytes) noexcept:
    cdef uint64_t size = block_size(pool, nbytes), index = slot_index(size)
    cdef Cache* cache = &pool.caches[size >= LARGE_BLOCK]
    cdef Slot* slot = &cache.slots[index]
    pool.in_use -= nbytes
    if pool.stagger:  # host memory
        mark_unusable(address, size)
    if slot.count == 0 or (slot.size == size and slot.count < SLOT_DEPTH):
        slot.size = size
        slot.addresses[slot.count] = address
        slot.count += 1
        cache.filled |= 1ULL << index
        if size >= LARGE_BLOCK:
            slot.freed_at = coarse_nanoseconds()
    else:
        pool.give_uncached(address, size)
    if pool.heap.reserved - pool.in_use > pool.cache_limit:
        pool.shed_excess()

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from allocdom._core.base.system cimport likely, mark_unusable, mark_usable, unlikely
from allocdom._core.memory.decay cimport Watch, enter_pool, leave_pool
from allocdom._core.memory.heap cimport Heap


cdef enum:
    LARGE_BLOCK = 128 << 10
    SLOTS = 64  # for small blocks, and as many again for large ones

# A stack of free blocks of one size.
cdef struct Slot:
    uint64_t size
    uint64_t* addresses
    uint32_t count, capacity
    uint32_t unused  # this many, at the bottom, have not been taken since the decay thread's last visit
    uint32_t rival   # the low bits of the other size that last wanted this slot


@cython.final
cdef class Pool:
    cdef readonly str kind
    cdef readonly object device
    cdef Heap heap
    cdef uint64_t quantum, stagger
    cdef uint64_t in_use, peak_in_use, pending, hits, misses
    cdef uint64_t alarm  # with this many bytes cached, `pool_give` calls `tend_cache`
    cdef Watch watch
    cdef uint64_t cache_limit
    cdef uint64_t floor    # what `reserve()` keeps
    cdef uint64_t ceiling  # growth gives back cached memory rather than pass this; set before each `pool_take`
    cdef int64_t decay_nanoseconds
    cdef uint64_t filled[2]  # a bit for each slot that may hold blocks
    cdef Slot slots[2 * SLOTS]
    cdef object __weakref__

    # These run under `bookkeeping_lock`, as do the inline functions.
    cdef uint64_t take_uncached(self, uint64_t size, uint64_t alignment, bint zeroed) except? 1
    cdef void give_slowly(self, Slot* slot, uint64_t address, uint64_t size) noexcept
    cdef uint64_t split(self, uint64_t address, uint64_t nbytes, uint64_t head_nbytes) noexcept
    cdef void tend_cache(self) noexcept
    cdef void shrink(self, uint64_t target) noexcept


# Memory for the library's own tables, so that it is reused and goes back as users' memory does.
cdef Pool bookkeeping_pool

cdef list all_pools()
cdef int collect_pending(bint wait, pools=*) except -1
cdef list pending_work_hooks, trim_hooks


cdef inline uint64_t block_size(Pool pool, uint64_t nbytes) noexcept:
    cdef uint64_t size = (nbytes + pool.quantum - 1) & -pool.quantum
    if likely(size - 1 < 4095):
        return size
    return size + pool.stagger if size >= 16384 and size % 4096 == 0 else size or pool.quantum


cdef inline uint64_t slot_index(uint64_t size) noexcept:
    if likely(size - 1 < 4095):
        return size >> 6
    return ((size >> 6) * 0x9E3779B97F4A7C15ULL >> 58) + (SLOTS if size >= LARGE_BLOCK else 0)


cdef inline Slot* cached_slot(Pool pool, uint64_t nbytes, uint64_t alignment) noexcept:
    """The slot whose newest block would serve, or NULL. The pool must have been entered."""
    cdef uint64_t size = block_size(pool, nbytes)
    cdef Slot* slot = &pool.slots[slot_index(size)]
    if unlikely(slot.size != size) or unlikely(slot.count == 0):
        return NULL
    return slot if likely(alignment <= 64) or not slot.addresses[slot.count - 1] & (alignment - 1) else NULL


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
    slot.unused = min(slot.unused, slot.count)
    pool.hits += 1
    cdef uint64_t address = hand_out(pool, slot.addresses[slot.count], nbytes)
    if unlikely(zeroed):
        zero_block(pool, address, nbytes)
    return address


cdef inline uint64_t pool_take(Pool pool, uint64_t nbytes, uint64_t alignment, bint zeroed) except? 1:
    """A block's address, or 0 if memory has run out."""
    enter_pool(&pool.watch)
    cdef Slot* slot = cached_slot(pool, nbytes, alignment)
    cdef uint64_t address = take_cached(pool, slot, nbytes, zeroed) if slot else 0
    leave_pool(&pool.watch)
    if address:
        return address
    address = pool.take_uncached(block_size(pool, nbytes), alignment, zeroed)
    return hand_out(pool, address, nbytes) if address else 0


cdef inline void pool_give(Pool pool, uint64_t address, uint64_t nbytes) noexcept:
    cdef uint64_t size = block_size(pool, nbytes), index = slot_index(size)
    cdef Slot* slot = &pool.slots[index]
    pool.in_use -= nbytes
    if pool.stagger:  # host memory
        mark_unusable(address, size)
    enter_pool(&pool.watch)
    pool.filled[index // SLOTS] |= 1ULL << index % SLOTS
    if likely(slot.size == size) and likely(slot.count < slot.capacity):
        slot.addresses[slot.count] = address
        slot.count += 1
    else:
        pool.give_slowly(slot, address, size)
    if unlikely(pool.heap.footprint.reserved - pool.in_use >= pool.alarm):
        pool.tend_cache()
    leave_pool(&pool.watch)


cdef inline uint64_t with_slack(uint64_t nbytes) noexcept:
    """What a pool may reserve for this many bytes of blocks before it counts as wasteful."""
    return nbytes + nbytes // 10 + (8 << 20)

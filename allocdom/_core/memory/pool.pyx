"""A pool: a per-size cache in front of a heap, and the policy for giving memory back."""

import weakref

cimport cython
from libc.stdint cimport INT64_MAX, UINT64_MAX
from libc.stdlib cimport free, realloc

from allocdom._core.base.system cimport bookkeeping_lock, coarse_nanoseconds, mark_usable
from allocdom._core.memory.decay cimport start_watching, stop_watching
from allocdom._core.memory.granules cimport Footprint
from allocdom._core.memory.heap cimport Bounds
from allocdom._core.memory.source cimport HostSource, Source

from allocdom._core.base.sizes import format_size, parse_size
from allocdom._core.base.stats import PoolStats
from allocdom.errors import OutOfMemoryError


cdef extern from *:
    int lowest_bit "__builtin_ctzll"(uint64_t) nogil

cdef enum:
    # A slot holds as many blocks as make SLOT_BYTES, within these bounds.
    SLOT_BYTES = 2 << 20
    FEWEST_BLOCKS = 8
    MOST_BLOCKS = 4096

    VISITS_PER_DECAY = 20
    SHORTEST_PERIOD = 2_000_000  # nanoseconds
    BYTES_PER_VISIT = 64 << 20   # Callers wait during a visit, so it is kept short.

cdef int64_t NEVER = INT64_MAX // 2
cdef set pool_references = set()

# Streams whose work ends unseen add a function here. Called with False, it notices finished work.
# Called with True, it also waits for work that holds dropped blocks.
pending_work_hooks = []
# Whatever holds back blocks that it could do without adds a function here, which lets them go.
trim_hooks = []


cdef list all_pools():
    return [pool for pool in [reference() for reference in list(pool_references)] if pool is not None]


def collect_pending_work():
    """Waits for the accelerator work that holds dropped blocks."""
    collect_pending(True)


def check_all_pools():
    for pool in all_pools():
        pool.check()


cdef int collect_pending(bint wait, pools=None) except -1:
    """Calls the hooks, unless that can make no difference to `pools`. So host work alone never calls a driver."""
    cdef Pool pool
    cdef bint matters = pools is None
    if not pending_work_hooks:
        return 0
    for pool in pools or ():
        matters |= pool.pending != 0 or pool.heap.source.waits_for_device
    for hook in pending_work_hooks if matters else ():
        hook(wait)
    return 0


cdef void flush_oldest(Pool pool, Slot* slot, uint32_t count, int64_t now) noexcept nogil:
    """Moves blocks from a slot to the heap."""
    cdef uint32_t i
    for i in range(count):
        pool.heap.give(slot.addresses[i], slot.size, now)
    for i in range(count, slot.count):
        slot.addresses[i - count] = slot.addresses[i]
    slot.count -= count
    slot.unused = 0


cdef void flush(Pool pool, bint large) noexcept:
    cdef Slot* slot
    cdef int64_t now = coarse_nanoseconds() if pool.filled[large] else 0
    while pool.filled[large]:
        slot = &pool.slots[large * SLOTS + lowest_bit(pool.filled[large])]
        pool.filled[large] &= pool.filled[large] - 1
        flush_oldest(pool, slot, slot.count, now)


cdef void flush_all(Pool pool) noexcept:
    flush(pool, True)
    flush(pool, False)


cdef void flush_unused(Pool pool, int64_t now) noexcept nogil:
    """Flushes the blocks that have lain in the cache since the last call. Those of a running loop stay."""
    cdef Slot* slot
    cdef int index
    for index in range(2 * SLOTS):
        slot = &pool.slots[index]
        flush_oldest(pool, slot, slot.unused, now)
        slot.unused = slot.count
        if slot.count == 0:
            pool.filled[index // SLOTS] &= ~(1ULL << index % SLOTS)


cdef inline bint decays(Pool pool) noexcept nogil:
    return pool.heap.source.has_pages and pool.decay_nanoseconds != NEVER


cdef inline int64_t next_tick(Pool pool, int64_t now) noexcept nogil:
    """Pools with the same `decay` have the same ticks, so one wake-up serves them all."""
    cdef int64_t period = max(pool.decay_nanoseconds // VISITS_PER_DECAY, SHORTEST_PERIOD)
    return now - now % period + period


cdef int64_t decay_pool(Pool pool, int64_t now) noexcept nogil:
    """One visit of the decay thread. Returns the time of the next, or 0 if nothing is left to give back."""
    cdef Footprint* footprint = &pool.heap.footprint
    cdef bint in_use = pool.filled[0] or pool.filled[1]
    cdef uint64_t target = max(pool.floor, footprint.reserved - min(footprint.reserved, <uint64_t>BYTES_PER_VISIT))
    flush_unused(pool, now)
    pool.heap.decay(target, now - pool.decay_nanoseconds)
    if pool.floor < footprint.reserved <= target:
        return now
    if in_use or (footprint.reserved > pool.floor and (footprint.idle.oldest or footprint.sparse.oldest)):
        return next_tick(pool, now)
    pool.alarm = 0
    return 0


cdef int64_t visit_pool(void* pool, int64_t now) noexcept nogil:
    return decay_pool(<Pool>pool, now)


cdef void stop_decay(Pool pool) noexcept:
    """Until the next `tend_cache`. The pool must have been entered."""
    stop_watching(&pool.watch)
    pool.alarm = 0


cdef uint64_t take_committed(Pool pool, uint64_t size, uint64_t alignment, bint zeroed, bint flushing) noexcept:
    enter_pool(&pool.watch)
    if flushing:
        flush_all(pool)
    elif size >= LARGE_BLOCK:
        flush(pool, True)  # Best fit needs to see every large gap.
    cdef uint64_t address = pool.heap.take_committed(size, alignment)
    if address and zeroed:
        mark_usable(address, size)
        zero_block(pool, address, size)
    leave_pool(&pool.watch)
    return address


cdef uint64_t take_growing(Pool pool, uint64_t size, uint64_t alignment, bint zeroed) except 0:
    cdef uint64_t generous = with_slack(max(pool.peak_in_use, pool.in_use + size))
    enter_pool(&pool.watch)
    try:
        flush_all(pool)
        return pool.heap.take_growing(size, alignment, zeroed, Bounds(pool.floor, pool.ceiling, generous))
    finally:
        leave_pool(&pool.watch)


cdef uint64_t take_after_reclaiming(Pool pool, uint64_t size, uint64_t alignment, bint zeroed) except? 1:
    same_kind = [other for other in all_pools() if other.kind == pool.kind]
    collect_pending(True, same_kind)
    for other in same_kind:
        other.trim()
    try:
        return take_growing(pool, size, alignment, zeroed)
    except MemoryError:
        return 0


cdef uint64_t give_all_back(Pool pool) noexcept:
    """Returns the number of bytes."""
    cdef Slot* slot
    cdef int index
    enter_pool(&pool.watch)
    cdef uint64_t before = pool.heap.footprint.reserved
    flush_all(pool)
    for index in range(2 * SLOTS):
        slot = &pool.slots[index]
        free(slot.addresses)
        slot.addresses, slot.capacity = NULL, 0
    stop_decay(pool)
    pool.floor = 0
    pool.heap.shrink(0)
    cdef uint64_t after = pool.heap.footprint.reserved
    leave_pool(&pool.watch)
    return before - min(before, after)


cdef int refuse_if_never_reused(Pool pool, uint64_t nbytes) except -1:
    if nbytes and pool.heap.source.never_reuses:
        raise ValueError(f"{pool.kind} memory is never cached: another process may still have it")
    return 0


@cython.final
@cython.no_gc
cdef class Pool:
    """Cuts large ranges of one kind into blocks, and reuses them. Get one from `Domain.pool`.

    Examples
    --------
    >>> dom.pool().max_cached = "256MiB"
    """

    def __cinit__(self, Source source not None, str kind, device):
        self.kind = kind
        self.device = device
        self.heap = Heap(source, f"{kind} {device}" if kind == "device" or device else kind)
        self.quantum = source.quantum
        self.stagger = source.stagger
        self.cache_limit = source.max_cached
        self.ceiling = UINT64_MAX
        self.decay_nanoseconds = NEVER if source.waits_for_device else 10_000_000_000
        self.watch.visit, self.watch.pool = visit_pool, <void*>self
        pool_references.add(weakref.ref(self, pool_references.discard))

    def __dealloc__(self):
        if self.heap is not None:
            with cython.critical_section(bookkeeping_lock):
                give_all_back(self)

    cdef uint64_t take_uncached(self, uint64_t size, uint64_t alignment, bint zeroed) except? 1:
        self.heap.source.check_usable()
        cdef uint64_t address = take_committed(self, size, alignment, zeroed, False)
        if address == 0:
            collect_pending(False, (self,))
            address = take_committed(self, size, alignment, zeroed, True)
        if address:
            self.hits += 1
            return address
        try:
            address = take_growing(self, size, alignment, zeroed)
        except MemoryError:
            address = take_after_reclaiming(self, size, alignment, zeroed)
        self.misses += address != 0
        return address

    cdef void give_slowly(self, Slot* slot, uint64_t address, uint64_t size) noexcept:
        """The slot is full, or is another size's. A size takes it over only if it was lately turned away from it.

        Sizes that never come again would otherwise fill the cache, and cut the heap's gaps into pieces.
        """
        cdef uint32_t tag = size // 64 % 65521 + 1
        cdef uint64_t capacity = max(2 * slot.capacity, FEWEST_BLOCKS)
        cdef uint64_t* larger = NULL
        if slot.size != size:
            if tag != slot.rival & 0xFFFF and tag != slot.rival >> 16:
                slot.rival = slot.rival << 16 | tag
                self.heap.give(address, size, coarse_nanoseconds())
                return
            flush_oldest(self, slot, slot.count, coarse_nanoseconds())
            slot.size, slot.rival = size, 0
        if slot.count == slot.capacity and capacity <= max(FEWEST_BLOCKS, min(SLOT_BYTES // size, MOST_BLOCKS)):
            larger = <uint64_t*>realloc(slot.addresses, capacity * sizeof(uint64_t))
        if larger:
            slot.addresses, slot.capacity = larger, capacity
        if slot.count < slot.capacity:
            slot.addresses[slot.count] = address
            slot.count += 1
        else:
            self.heap.give(address, size, coarse_nanoseconds())

    cdef uint64_t split(self, uint64_t address, uint64_t nbytes, uint64_t head_nbytes) noexcept:
        """Cuts a block down to `head_nbytes`. The rest becomes a block of its own, whose offset is returned, or 0.

        The pool must have no stagger, or the two sizes would not add up.
        """
        cdef uint64_t offset = block_size(self, head_nbytes)
        self.in_use -= min(offset, nbytes) - head_nbytes
        if offset >= nbytes:
            return 0
        enter_pool(&self.watch)
        self.heap.split(address + offset)
        leave_pool(&self.watch)
        return offset

    cdef void tend_cache(self) noexcept:
        """Gives back what is over `max_cached`, and has the rest decay. The pool must have been entered."""
        cdef bint was_watched = self.alarm != 0
        self.alarm = self.cache_limit + 1
        if decays(self) and not was_watched:
            start_watching(&self.watch, next_tick(self, coarse_nanoseconds()))
        self.shrink(self.in_use + self.cache_limit)

    cdef void shrink(self, uint64_t target) noexcept:
        """Gives back cached memory until `target` bytes are reserved."""
        enter_pool(&self.watch)
        if self.heap.footprint.reserved > max(self.floor, target):
            flush_all(self)
            self.heap.shrink(max(self.floor, target))
        leave_pool(&self.watch)

    @property
    def max_cached(self):
        """Idle memory above this many bytes goes back at once. It can be set to an int, or to text such as "1GiB"."""
        return self.cache_limit

    @max_cached.setter
    def max_cached(self, size):
        cdef uint64_t limit = parse_size(size, "max_cached")
        refuse_if_never_reused(self, limit)
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            self.cache_limit = limit
            self.alarm = limit + 1 if self.alarm else 0
            self.shrink(self.in_use + limit)
            leave_pool(&self.watch)

    @property
    def decay(self):
        """Host memory that is idle for this many seconds goes back, with no later call. `inf` keeps it.

        Other kinds ignore it, because giving their memory back waits for the device.
        """
        return float("inf") if self.decay_nanoseconds == NEVER else self.decay_nanoseconds / 1e9

    @decay.setter
    def decay(self, double seconds):
        if not seconds >= 0:
            raise ValueError(f"decay must be a number of seconds that is not negative, not {seconds}")
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            stop_decay(self)
            self.decay_nanoseconds = NEVER if seconds * 1e9 >= NEVER else <int64_t>(seconds * 1e9)
            if self.heap.footprint.reserved:
                self.tend_cache()
            leave_pool(&self.watch)
        if decays(self) and self.decay_nanoseconds < bookkeeping_pool.decay_nanoseconds:
            bookkeeping_pool.decay = seconds  # The records of its blocks should not outstay them.

    def reserve(self, nbytes):
        """Gets room for a block of `nbytes` now, and keeps at least that much until `trim()`.

        Parameters
        ----------
        nbytes : int or str
            A size, such as `1024` or `"8MiB"`.

        Raises
        ------
        OutOfMemoryError
            If the system refuses.
        ValueError
            For shared memory, which is never cached.

        Examples
        --------
        >>> dom.pool().reserve("8MiB")
        """
        cdef uint64_t requested = parse_size(nbytes, "nbytes"), size = block_size(self, requested), address
        refuse_if_never_reused(self, requested)
        if requested == 0:
            return
        try:
            with cython.critical_section(bookkeeping_lock):
                address = take_growing(self, size, self.quantum, False)
                enter_pool(&self.watch)
                self.floor = max(self.floor, self.heap.footprint.reserved)
                self.heap.give(address, size, coarse_nanoseconds())
                leave_pool(&self.watch)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"cannot reserve {format_size(requested)} of {self.kind} memory: {error}",
                requested=requested, in_use=self.in_use, kind=self.kind,
            ) from None

    def trim(self):
        """Gives all idle memory back to the system, free pages between live blocks too. Returns the number of bytes.

        Examples
        --------
        >>> dom.child().allocate("8MiB").free()
        >>> dom.pool().trim() >= 8 << 20
        True
        """
        collect_pending(self.heap.source.waits_for_device, (self,))
        for hook in trim_hooks:
            hook()
        with cython.critical_section(bookkeeping_lock):
            give_all_back(bookkeeping_pool)
            return give_all_back(self)

    def reset_peak(self):
        """Lowers both peaks to their present values.

        Examples
        --------
        >>> dom.pool().reset_peak()
        """
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            self.peak_in_use = self.in_use
            self.heap.footprint.peak = self.heap.footprint.reserved
            leave_pool(&self.watch)

    def stats(self):
        """A `PoolStats` snapshot.

        Examples
        --------
        >>> dom.pool().stats().reserved
        2097152
        """
        cdef Footprint* footprint = &self.heap.footprint
        cdef uint64_t largest, unused
        collect_pending(False, (self,))
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            flush_all(self)
            if decays(self):  # What is overdue is not reported as cached, however late the decay thread is.
                self.heap.decay(self.floor, coarse_nanoseconds() - self.decay_nanoseconds)
            largest = self.heap.largest_free()
            unused = footprint.reserved - min(footprint.reserved, self.heap.occupied())
            fields = (
                self.in_use, self.peak_in_use, footprint.reserved, footprint.peak,
                footprint.reserved - self.in_use, self.pending, largest,
                1 - <double>min(largest, unused) / unused if unused else 0.0, self.hits, self.misses,
            )
            leave_pool(&self.watch)
        return PoolStats(*fields)

    def check(self):
        """Asserts the invariants of the pool's bookkeeping.

        Examples
        --------
        >>> dom.pool().check()
        """
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            try:
                flush_all(self)
                self.heap.check()
                assert self.pending <= self.in_use <= self.heap.occupied()
                assert self.heap.occupied() <= self.heap.footprint.reserved or self.heap.resizing_process
            finally:
                leave_pool(&self.watch)

    def __repr__(self):
        with cython.critical_section(bookkeeping_lock):
            enter_pool(&self.watch)
            sizes = self.in_use, self.heap.footprint.reserved
            leave_pool(&self.watch)
        in_use, reserved = map(format_size, sizes)
        return f"<Pool of {self.kind} memory: {in_use} in use, {reserved} reserved>"


bookkeeping_pool = Pool(HostSource(), "host", 0)
bookkeeping_pool.cache_limit = 32 << 20

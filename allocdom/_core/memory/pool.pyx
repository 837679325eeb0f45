"""A pool: a per-size cache in front of a heap, and the policy for giving memory back."""

import weakref

cimport cython
from libc.stdint cimport INT64_MAX

from allocdom._core.base.system cimport bookkeeping_lock, mark_usable
from allocdom._core.memory.source cimport Source

from allocdom._core.base.sizes import format_size, parse_size
from allocdom._core.base.stats import PoolStats
from allocdom.errors import OutOfMemoryError


cdef extern from *:
    int lowest_bit "__builtin_ctzll"(uint64_t)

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
    """Waits for the CUDA work that holds dropped blocks."""
    collect_pending(True)


def check_all_pools():
    for pool in all_pools():
        pool.check()


cdef void flush(Pool pool, bint large) noexcept:
    cdef Cache* cache = &pool.caches[large]
    cdef Slot* slot
    cdef int64_t now = 0 if large or not cache.filled else coarse_nanoseconds()
    while cache.filled:
        slot = &cache.slots[lowest_bit(cache.filled)]
        cache.filled &= cache.filled - 1
        while slot.count:
            slot.count -= 1
            pool.heap.give(slot.addresses[slot.count], slot.size, slot.freed_at if large else now)


cdef void flush_all(Pool pool) noexcept:
    flush(pool, True)
    flush(pool, False)


cdef int collect_pending(bint wait) except -1:
    for hook in pending_work_hooks:
        hook(wait)
    return 0


cdef uint64_t take_after_reclaiming(Pool pool, uint64_t size, uint64_t alignment, bint zeroed) except? 1:
    collect_pending(True)
    for other in all_pools():
        if other.kind == pool.kind:
            other.trim()
    try:
        return pool.heap.take_growing(size, alignment, zeroed)
    except MemoryError:
        return 0


cdef int refuse_if_never_reused(Pool pool, uint64_t nbytes) except -1:
    if nbytes and pool.heap.source.never_reuses:
        raise ValueError(f"{pool.kind} memory is never cached: another process may still have it")
    return 0


@cython.final
@cython.no_gc
cdef class Pool:
    """Cuts large ranges of one kind into blocks, and reuses them. Get one from `Domain.pool`.

    >>> dom.pool().max_cached = "256MiB"
    """

    def __cinit__(self, Source source not None, str kind, int device):
        self.kind = kind
        self.device = device
        self.heap = Heap(source, f"{kind} {device}" if kind == "device" or device else kind)
        self.quantum = source.quantum
        self.stagger = source.stagger
        self.cache_limit = source.max_cached
        self.decay = 10
        pool_references.add(weakref.ref(self, pool_references.discard))

    def __dealloc__(self):
        flush_all(self)

    cdef uint64_t take_uncached(self, uint64_t size, uint64_t alignment, bint zeroed) except? 1:
        self.heap.source.check_usable()
        if size >= LARGE_BLOCK:
            flush(self, True)  # Best fit needs to see every large gap.
        cdef uint64_t address = self.heap.take_committed(size, alignment)
        if address == 0:
            collect_pending(False)
            flush_all(self)
            address = self.heap.take_committed(size, alignment)
        if address:
            self.hits += 1
            if zeroed:
                mark_usable(address, size)
                zero_block(self, address, size)
            return address
        try:
            address = self.heap.take_growing(size, alignment, zeroed)
        except MemoryError:
            address = take_after_reclaiming(self, size, alignment, zeroed)
        self.misses += address != 0
        return address

    cdef void give_uncached(self, uint64_t address, uint64_t size) noexcept:
        self.heap.give(address, size, coarse_nanoseconds())

    cdef void decay_idle(self) noexcept:
        cdef int64_t now = coarse_nanoseconds()
        self.next_decay = now + self.decay_nanoseconds
        flush_all(self)
        self.heap.shrink(self.floor, now - self.decay_nanoseconds)
        if self.heap.oldest_idle and self.heap.reserved > self.floor:
            self.next_decay = self.heap.oldest_idle.idle_since + self.decay_nanoseconds

    cdef void shed_excess(self) noexcept:
        if self.heap.reserved > self.floor:
            flush_all(self)
            self.heap.shrink(max(self.floor, self.in_use + self.cache_limit), INT64_MAX)

    @property
    def max_cached(self):
        """Idle memory above this many bytes goes back at once."""
        return self.cache_limit

    @max_cached.setter
    def max_cached(self, size):
        cdef uint64_t limit = parse_size(size, "max_cached")
        refuse_if_never_reused(self, limit)
        with cython.critical_section(bookkeeping_lock):
            self.cache_limit = limit
            self.shed_excess()

    @property
    def decay(self):
        """Memory idle for this many seconds goes back on a later call. `inf` keeps it."""
        return float("inf") if self.decay_nanoseconds == NEVER else self.decay_nanoseconds / 1e9

    @decay.setter
    def decay(self, double seconds):
        if not seconds >= 0:
            raise ValueError(f"decay must be a number of seconds that is not negative, not {seconds}")
        with cython.critical_section(bookkeeping_lock):
            self.decay_nanoseconds = NEVER if seconds * 1e9 >= NEVER else <int64_t>(seconds * 1e9)
            self.next_decay = 0

    def reserve(self, nbytes):
        """Gets room for a block of `nbytes` now, and keeps at least that much until `trim()`.

        >>> dom.pool().reserve("8MiB")
        """
        cdef uint64_t requested = parse_size(nbytes, "nbytes"), size = block_size(self, requested), address
        refuse_if_never_reused(self, requested)
        if requested == 0:
            return
        with cython.critical_section(bookkeeping_lock):
            flush_all(self)
            try:
                address = self.heap.take_growing(size, self.quantum, False)
            except MemoryError as error:
                raise OutOfMemoryError(
                    f"cannot reserve {format_size(requested)} of {self.kind} memory: {error}",
                    requested=requested, in_use=self.in_use, kind=self.kind,
                ) from None
            self.floor = max(self.floor, self.heap.reserved)
            self.give_uncached(address, size)

    def trim(self):
        """Gives all idle memory back to the system. Returns the number of bytes.

        >>> dom.pool().trim()
        0
        """
        cdef uint64_t before = self.heap.reserved
        collect_pending(False)
        for hook in trim_hooks:
            hook()
        with cython.critical_section(bookkeeping_lock):
            self.floor = 0
            flush_all(self)
            self.heap.shrink(0, INT64_MAX)
            return before - min(before, self.heap.reserved)

    def reset_peak(self):
        """Lowers both peaks to their present values.

        >>> dom.pool().reset_peak()
        """
        with cython.critical_section(bookkeeping_lock):
            self.peak_in_use = self.in_use
            self.heap.peak_reserved = self.heap.reserved

    def stats(self):
        """A `PoolStats` snapshot.

        >>> dom.pool().stats().reserved
        2097152
        """
        cdef uint64_t largest, free
        collect_pending(False)
        with cython.critical_section(bookkeeping_lock):
            if coarse_nanoseconds() >= self.next_decay:
                self.decay_idle()
            flush_all(self)
            largest = self.heap.largest_free()
            free = self.heap.reserved - self.heap.occupied()
            fields = (
                self.in_use, self.peak_in_use, self.heap.reserved, self.heap.peak_reserved,
                self.heap.reserved - self.in_use, self.pending, largest,
                1 - <double>largest / free if free else 0.0, self.hits, self.misses,
            )
        return PoolStats(*fields)

    def check(self):
        """Asserts the invariants of the pool's bookkeeping.

        >>> dom.pool().check()
        """
        with cython.critical_section(bookkeeping_lock):
            flush_all(self)
            self.heap.check()
            assert self.pending <= self.in_use <= self.heap.occupied() <= self.heap.reserved

    def __repr__(self):
        in_use, reserved = format_size(self.in_use), format_size(self.heap.reserved)
        return f"<Pool of {self.kind} memory: {in_use} in use, {reserved} reserved>"

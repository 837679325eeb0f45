"""The blocks of debug domains: canaries, poison, delayed reuse and guard pages."""

import warnings
from collections import deque

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memset

from allocdom._core.base.call_sites cimport site_name
from allocdom._core.base.system cimport (
    bookkeeping_lock, commit_pages, forbid_pages, page_size, release_addresses, reserve_addresses,
)
from allocdom._core.budgets.budget cimport GUARD_PAGES, Owner
from allocdom._core.memory.arena cimport round_up
from allocdom._core.memory.places cimport Place
from allocdom._core.memory.pool cimport Pool, pool_give, pool_take, trim_hooks
from allocdom._core.ownership.allocation cimport FENCED, Allocation, Fence, find_allocation, set_fence_maker

from allocdom._core.base.sizes import format_size
from allocdom.errors import CorruptionWarning


cdef enum:
    CANARY = 0xA5
    POISON = 0xFF  # NaN in every floating-point format
    CANARY_BYTES = 64
    MOST_DELAYED = 1024
    MOST_DELAYED_BYTES = 64 << 20

cdef object delayed = deque()
cdef uint64_t delayed_bytes = 0
cdef list unannounced = []


cdef inline bint is_filled(const char* start, uint64_t size, unsigned char value) noexcept:
    return size == 0 or (<unsigned char>start[0] == value and memcmp(start, start + 1, size - 1) == 0)


@cython.final
@cython.no_gc
cdef class Block(Fence):
    cdef char* start
    cdef uint64_t size, nbytes, id, mapped
    cdef unsigned int site
    cdef bint painted
    cdef list findings
    cdef str domain_name

    cdef str describe(self):
        return (
            f"allocation {self.id} ({format_size(self.nbytes)} in domain {self.domain_name!r}, "
            f"made at {site_name(self.site)})"
        )

    cdef int inspect(self, Allocation* allocation) except -1:
        cdef char* end = self.address + self.nbytes
        self.id, self.site = allocation.id, allocation.site
        if not self.painted:
            return 0
        if not is_filled(self.start, self.address - self.start, CANARY):
            self.complain(f"the canary before {self.describe()} was overwritten")
            memset(self.start, CANARY, self.address - self.start)
        if not is_filled(end, self.start + self.size - end, CANARY):
            self.complain(f"the canary after {self.describe()} was overwritten")
            memset(end, CANARY, self.start + self.size - end)
        return 0

    cdef void complain(self, str message) noexcept:
        self.findings.append(message)
        unannounced.append(message)

    cdef void retire(self, Allocation* allocation) noexcept:
        global delayed_bytes
        self.inspect(allocation)
        if self.mapped:
            forbid_pages(<size_t>self.start, self.size)
        else:
            self.pool.in_use -= self.nbytes
            memset(self.address, POISON, self.nbytes * self.painted)
        delayed.append(self)
        delayed_bytes += self.size
        # The newest stays, however large, or a large block would never be delayed at all.
        while len(delayed) > MOST_DELAYED or (delayed_bytes > MOST_DELAYED_BYTES and len(delayed) > 1):
            give_back_oldest()
        announce()

    cdef void check_poison(self) noexcept:
        if self.painted and not self.mapped and not is_filled(self.address, self.nbytes, POISON):
            self.complain(f"{self.describe()} was written after it was freed")
            memset(self.address, POISON, self.nbytes)

    cdef void give_back(self) noexcept:
        global delayed_bytes
        delayed_bytes -= self.size
        self.check_poison()
        if self.mapped:
            release_addresses(<size_t>self.start - page_size(), self.mapped)
        else:
            self.pool.in_use += self.size
            pool_give(self.pool, <uint64_t>self.start, self.size)


cdef void give_back_oldest() noexcept:
    (<Block>delayed.popleft()).give_back()


cdef void announce() noexcept:
    """Comes last, because a warning runs arbitrary code. `Domain.check` raises the same findings."""
    while unannounced:
        warnings.warn(unannounced.pop(0), CorruptionWarning)


cdef bint take_pages(Block block, uint64_t alignment) noexcept:
    """Puts the allocation as close to a forbidden page as its alignment allows, with another before it."""
    cdef uint64_t page = page_size()
    block.size = round_up(block.nbytes + alignment, page)
    cdef uint64_t mapping = reserve_addresses(block.size + 2 * page, page, 0)
    if mapping == 0:
        return False
    if not commit_pages(mapping + page, block.size):
        release_addresses(mapping, block.size + 2 * page)
        return False
    block.mapped, block.start = block.size + 2 * page, <char*>(mapping + page)
    block.address = <char*>((mapping + page + block.size - block.nbytes) & -alignment)
    return True


cdef Fence make_block(Owner owner, Pool pool, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed):
    cdef Block block = Block.__new__(Block)
    cdef uint64_t lead = 0, peak = pool.peak_in_use
    block.pool, block.nbytes, block.painted = pool, nbytes, place.host_maps
    block.findings, block.domain_name = owner.findings, owner.name
    if owner.debugging == GUARD_PAGES and place.backend is None:
        if not take_pages(block, alignment):
            return None
    else:
        if block.painted:
            lead = max(alignment, pool.quantum)
        block.size = lead + nbytes + (CANARY_BYTES if block.painted else 0)
        block.start = <char*>pool_take(pool, block.size, alignment, False)
        if block.start == NULL:
            return None
        block.address = block.start + lead
        # Statistics must not change with debugging, so the canaries count as cached.
        pool.in_use -= block.size - nbytes
        pool.peak_in_use = max(peak, pool.in_use)
    if block.painted:
        memset(block.start, CANARY, block.address - block.start)
        memset(block.address, 0 if zeroed else POISON, nbytes)
        memset(block.address + nbytes, CANARY, block.start + block.size - block.address - nbytes)
    return block


def end_delays():
    """Gives all delayed blocks back, when a pool is trimmed."""
    with cython.critical_section(bookkeeping_lock):
        while delayed:
            give_back_oldest()
    announce()


cdef bint inspect_if_fenced(Allocation* allocation, void* findings) noexcept:
    if allocation.flags & FENCED and <void*>(<Block>allocation.keeper).findings == findings:
        (<Block>allocation.keeper).inspect(allocation)
    return False


def take_findings(Owner owner):
    """Looks at every block of the domain's tree, and returns what has been found since the last call."""
    cdef Block block
    with cython.critical_section(bookkeeping_lock):
        find_allocation(inspect_if_fenced, <void*>owner.findings)
        for block in list(delayed):
            if block.findings is owner.findings:
                block.check_poison()
    unannounced.clear()
    findings = owner.findings[:]
    owner.findings.clear()
    return findings


set_fence_maker(make_block)
trim_hooks.append(end_delays)

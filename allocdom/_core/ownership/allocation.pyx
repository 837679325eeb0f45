"""Allocation records: who owns a block, and when it may go back."""

from cpython.ref cimport Py_XDECREF
from libc.stdint cimport UINT64_MAX

from allocdom._core.base.call_sites cimport current_site, site_name
from allocdom._core.base.interval_tree cimport first_from
from allocdom._core.base.system cimport coarse_nanoseconds
from allocdom._core.base.trace_writer cimport ALLOCATE, FREE, EventType, record, recording
from allocdom._core.budgets.budget cimport introduce_owner, pool_for
from allocdom._core.budgets.ledger cimport (
    ALL, Account, Shortage, count_live, demand_for, descends_from, try_move_charge,
)
from allocdom._core.budgets.limit_errors cimport limit_error, out_of_memory, shortage_to_report
from allocdom._core.budgets.pressure cimport reclaim
from allocdom._core.memory.places cimport SHARED, host_place
from allocdom._core.memory.pool cimport block_size, bookkeeping_pool, collect_pending, pool_give, pool_take, with_slack

from allocdom._core.base.sizes import format_size
from allocdom._core.memory.places import KINDS
from allocdom._core.ownership.failed_writes import marks_by_allocation


cdef enum:
    CHUNK_RECORDS = 908  # as many as fit in CHUNK_BYTES

# Records lie in chunks so that they can be listed without a link in each. A chunk goes back when its last record does.
cdef struct Chunk:
    Allocation records[CHUNK_RECORDS]
    Chunk* previous
    Chunk* next
    Allocation* spare  # for the current chunk, see `records.spare` instead
    int spare_count

cdef struct Totals:
    Ledger* ledger
    int account
    PyObject* rows
    PyObject* domain  # of the last row
    uint32_t site

assert sizeof(Chunk) < CHUNK_BYTES

cdef Chunk* chunks = NULL  # a ring, in which those with spare records come first
cdef int searches = 0  # While `find_allocation` walks the ring, its chunks stay in place.
cdef dict failed_write_marks = marks_by_allocation
cdef FenceMaker fence_maker = NULL
cdef FaultInjector fault_injector = None


cdef class Keeper:
    """Looks after memory that does not go straight back to a pool."""

    cdef void retire(self, Allocation* allocation) noexcept:
        """Called once, when nothing can use the memory any more."""


cdef class Fence(Keeper):
    """What a debug domain puts around a block."""


cdef class FaultInjector:
    """Makes allocations fail on purpose."""

    cdef bint fails_next(self, Owner owner) noexcept:
        return False


cdef void set_fault_injector(FaultInjector injector) noexcept:
    global fault_injector
    fault_injector, records.injecting_faults = injector, injector is not None


cdef void set_fence_maker(FenceMaker maker) noexcept:
    global fence_maker
    fence_maker = maker


cdef double age_of(Allocation* allocation) noexcept:
    return <uint32_t>((coarse_nanoseconds() >> TICK_SHIFT) - allocation.born) * 1e-9 * (1 << TICK_SHIFT)


cdef void unlink_chunk(Chunk* chunk) noexcept:
    global chunks
    chunk.previous.next, chunk.next.previous = chunk.next, chunk.previous
    if chunks == chunk:
        chunks = chunk.next


cdef void link_first(Chunk* chunk) noexcept:
    global chunks
    chunk.previous, chunk.next = (chunks.previous, chunks) if chunks else (chunk, chunk)
    chunk.previous.next = chunk
    chunk.next.previous = chunk
    chunks = chunk


cdef int add_chunk() except -1:
    cdef Chunk* chunk = <Chunk*>pool_take(bookkeeping_pool, sizeof(Chunk), CHUNK_BYTES, False)
    cdef int i
    if chunk == NULL:
        raise MemoryError("no memory is left for allocation records")
    for i in range(CHUNK_RECORDS):
        chunk.records[i].keeper = NULL
        chunk.records[i].address = <char*>&chunk.records[i + 1] if i + 1 < CHUNK_RECORDS else NULL
    chunk.spare, chunk.spare_count = chunk.records, CHUNK_RECORDS
    link_first(chunk)
    return 0


cdef int ensure_spare_record() except -1:
    """Makes another chunk the current one, if that has run out."""
    global chunks
    while records.spare == NULL:
        if chunks == NULL or chunks.spare == NULL:
            add_chunk()  # may run Python code, which may allocate
            continue
        records.current_chunk, records.spare = <size_t>chunks, chunks.spare
        chunks.spare, chunks.spare_count = NULL, 0
        chunks = chunks.next
    return 0


cdef void recycle_elsewhere(Allocation* entry) noexcept:
    """For a record that is not in the current chunk."""
    cdef Chunk* chunk = <Chunk*>(<size_t>entry & -CHUNK_BYTES)
    entry.address = <char*>chunk.spare
    chunk.spare = entry
    chunk.spare_count += 1
    if searches:
        return
    if chunk.spare_count == CHUNK_RECORDS:
        unlink_chunk(chunk)
        pool_give(bookkeeping_pool, <uint64_t>chunk, sizeof(Chunk))
    elif chunk != chunks:
        unlink_chunk(chunk)
        link_first(chunk)


cdef inline uint64_t unused_part(Account* account) noexcept:
    return account.limit - min(account.limit, account.in_use)


cdef uint64_t host_ceiling(Owner owner, Pool pool, uint64_t coming) noexcept:
    """How much a host pool may keep reserved: what the outermost limit would let it use, and some slack.

    `coming` bytes are charged, and not yet taken from the pool.
    """
    cdef Ledger* ledger = &owner.ledger
    cdef int kind = host_place.kind_index
    cdef uint64_t ceiling = UINT64_MAX, usable
    while ledger:
        if min(ledger.all.limit, ledger.kinds[kind].limit) != UINT64_MAX:
            usable = pool.in_use + coming + min(unused_part(&ledger.all), unused_part(&ledger.kinds[kind]))
            # A child's limit says nothing of the memory that its siblings have needed.
            ceiling = with_slack(max(usable, pool.peak_in_use) if ledger.parent else usable)
        ledger = ledger.parent
    return ceiling


cdef void shed_cached_memory(Owner owner) noexcept:
    """For when the budget has shrunk by other means than allocation: the host pool's cache shrinks with it."""
    cdef Pool pool = owner.pools_by_place.get(host_place)
    if pool is not None:
        pool.shrink(host_ceiling(owner, pool, 0))


cdef inline Allocation* new_record(
    Owner owner, Place place, char* address, uint64_t nbytes, object keeper, int64_t now
) except NULL:
    ensure_spare_record()
    return fill_record(owner, place, address, nbytes, keeper, now)


cdef Allocation* allocate_slowly(
    Owner owner, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed
) except NULL:
    cdef Pool pool = pool_for(owner, place) if known_pool(owner, place) == NULL else <Pool>known_pool(owner, place)
    cdef Allocation* entry = NULL
    cdef uint64_t address = 0
    cdef int64_t now = coarse_nanoseconds()
    cdef bint observed = is_observed(owner)
    cdef uint32_t site = prepare_observed(owner, place, nbytes) if observed else 0
    if not try_charge(&owner.ledger, place.kind_index, nbytes):
        charge_after_reclaiming(owner, place.kind_index, nbytes)
    if place is host_place:
        pool.ceiling = host_ceiling(owner, pool, nbytes)
    try:
        if owner.debugging and not place.allocation_flags & SHARED:
            entry = allocate_fenced(owner, pool, place, nbytes, alignment, zeroed)
        else:
            address = pool_take(pool, nbytes, alignment, zeroed)
            if address == 0:
                raise out_of_system_memory(owner, place, nbytes)
            entry = new_record(owner, place, <char*>address, nbytes, pool, now)
    finally:
        if entry == NULL:
            refund(&owner.ledger, place.kind_index, nbytes)
            if address:
                pool_give(pool, address, nbytes)
    if observed:
        observe(entry, site)
    return entry


cdef int charge_after_reclaiming(Owner owner, int kind, uint64_t nbytes) except -1:
    """Charges once finished work has given its blocks back and the program has made room, or raises."""
    cdef Demand demand = demand_for(kind, nbytes)
    collect_pending(True, list(owner.pools_by_place.values()))
    reclaim(owner, demand, NULL)
    if try_charge(&owner.ledger, kind, nbytes):
        return 0
    cdef Shortage shortage = shortage_to_report(&owner.ledger, demand)
    holdings = holdings_of(<Owner>shortage.ledger.owner, shortage.account)
    raise limit_error(owner, shortage, demand, KINDS[kind], holdings, None)


cdef object out_of_system_memory(Owner owner, Place place, uint64_t nbytes):
    """Made while the request is still charged."""
    in_use = owner.ledger.all.in_use - nbytes
    message = (
        f"the system refused {format_size(nbytes)} of {place.kind} memory to domain {owner.name!r}, which has "
        f"{format_size(in_use)} in use. All cached memory was given back first."
    )
    return out_of_memory(owner, message, holdings_of(owner, ALL), nbytes, in_use, place.kind)


cdef str state_of(Allocation* allocation):
    return (
        "buffers" if allocation.buffers else "arrays" if allocation.flags & NUMPY_OWNED
        else "pending" if allocation.flags & PENDING else "leased"
    )


cdef bint add_to_totals(Allocation* allocation, void* context) noexcept:
    cdef Totals* totals = <Totals*>context
    if allocation.flags & ADOPTED or totals.account not in (ALL, allocation.kind):
        return False
    if allocation.nbytes == 0 or not descends_from(ledger_of(allocation), totals.ledger):
        return False
    cdef list rows = <list>totals.rows, last = rows[len(rows) - 1] if rows else None
    state = state_of(allocation)
    if allocation.domain == totals.domain and allocation.site == totals.site and state == last[4] != "leased":
        last[3] += allocation.nbytes
    else:
        name, address = (<Owner>allocation.domain).name, <size_t>allocation.address
        rows.append([name, site_name(allocation.site), address, allocation.nbytes, state])
        totals.domain, totals.site = allocation.domain, allocation.site
    return False


cdef list holdings_of(Owner owner, int account):
    """What counts in the account, for a refusal's message. Like allocations that follow each other share a row."""
    rows = []
    cdef Totals totals = Totals(&owner.ledger, account, <PyObject*>rows, NULL, 0)
    find_allocation(add_to_totals, &totals)
    return rows


cdef Allocation* allocate_fenced(
    Owner owner, Pool pool, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed
) except NULL:
    cdef Fence fence = fence_maker(owner, pool, place, nbytes, alignment, zeroed)
    if fence is None:
        raise out_of_system_memory(owner, place, nbytes)
    cdef Allocation* entry = new_record(owner, place, fence.address, nbytes, fence, coarse_nanoseconds())
    entry.flags |= FENCED
    return entry


cdef inline uint32_t site_if_tracked(Owner owner) noexcept:
    return current_site() if owner.debugging or (recording.session and recording.sites) else 0


cdef uint32_t prepare_observed(Owner owner, Place place, uint64_t nbytes) except? 0:
    if fault_injector is not None and fault_injector.fails_next(owner):
        message = f"domain {owner.name!r} refused {nbytes} bytes because testing.fail_allocation asked it to."
        raise out_of_memory(owner, message, holdings_of(owner, ALL), nbytes, owner.ledger.all.in_use, place.kind)
    return site_if_tracked(owner)


cdef void observe(Allocation* allocation, uint32_t site) noexcept:
    allocation.site = site
    if (<Owner>allocation.domain).debugging:
        allocation.flags |= DEBUGGED
    if recording.session:
        record_allocation(allocation)


cdef inline Pool pool_of(Allocation* allocation):
    return (<Fence>allocation.keeper).pool if allocation.flags & FENCED else <Pool>allocation.keeper


cdef void record_change(Allocation* allocation, EventType kind) noexcept:
    cdef Owner owner = <Owner>allocation.domain, root = owner
    if allocation.flags & ADOPTED:
        return
    heap = pool_of(allocation).heap
    introduce_owner(owner)
    while heap.traced_in != recording.session and root.parent is not None:
        root = root.parent
    heap.introduce(root.id)
    site = site_name(allocation.site) if kind == ALLOCATE else None
    record(kind, allocation.id, allocation.nbytes, <uint64_t>allocation.address, owner.id, heap.id, site)


cdef void record_allocation(Allocation* allocation) noexcept:
    record_change(allocation, ALLOCATE)


cdef Allocation* adopt_memory(Owner owner, Place place, char* address, uint64_t nbytes, Keeper keeper) except NULL:
    cdef uint32_t site = site_if_tracked(owner)
    cdef Allocation* entry = new_record(owner, place, address, nbytes, keeper, coarse_nanoseconds())
    try_charge(&owner.ledger, place.kind_index, 0)
    entry.flags |= ADOPTED
    observe(entry, site)
    return entry


cdef Allocation* take_over(Allocation* pending, Owner owner, uint64_t nbytes) except? NULL:
    """A new allocation with the start of a pending one's block, or NULL if that would pass the owner's limit.

    Whatever is left of the block stays pending.
    """
    cdef Pool pool = <Pool>pending.keeper
    cdef char* address = pending.address
    cdef uint64_t taken = min(block_size(pool, nbytes), pending.nbytes)
    cdef bint has_rest = taken < pending.nbytes
    ensure_spare_record()
    if not try_move_charge(ledger_of(pending), &owner.ledger, pending.kind, nbytes):
        return NULL
    if recording.session:
        record_change(pending, FREE)
    pool.pending -= taken
    pool.hits += 1
    pool.split(<uint64_t>address, pending.nbytes, nbytes)
    count_live(ledger_of(pending), 1 + has_rest)  # The move and this refund of the padding each count one less.
    refund(ledger_of(pending), pending.kind, taken - nbytes)
    if has_rest:
        records.last_id += 1
        pending.address, pending.nbytes, pending.id = address + taken, pending.nbytes - taken, records.last_id
        if recording.session:
            record_allocation(pending)
    else:
        pending.flags &= ~PENDING
        Py_XDECREF(pending.keeper)
        pending.keeper = NULL
    cdef Allocation* successor = new_record(owner, place_of(pending), address, nbytes, pool, coarse_nanoseconds())
    observe(successor, site_if_tracked(owner))
    return successor


cdef void update_pending(Allocation* allocation) noexcept:
    cdef bint pending = first_from(allocation.holds, <uint64_t>STREAM_READ << BAND_SHIFT) != NULL
    if pending != (allocation.flags & PENDING != 0) and not allocation.flags & ADOPTED:
        allocation.flags ^= PENDING
        pool = pool_of(allocation)
        pool.pending += allocation.nbytes if pending else -allocation.nbytes


cdef void settle(Allocation* allocation) noexcept:
    """Gives the memory back if nothing can use it any more."""
    if allocation.buffers or allocation.keeper == NULL:
        return
    if allocation.holds or allocation.flags & PENDING:
        update_pending(allocation)
    if allocation.holds or allocation.leases:
        return
    if recording.session:
        record_change(allocation, FREE)
    give_back(allocation)


cdef void forget_failed_writes(Allocation* allocation) noexcept:
    failed_write_marks.pop(allocation.id, None)


cdef Allocation* find_allocation(AllocationVisitor accept, void* context) noexcept:
    """The first allocation that still has its memory and that `accept` takes."""
    global searches
    cdef Chunk* first = chunks
    cdef Chunk* chunk = chunks
    cdef Allocation* found = NULL
    cdef int i
    searches += 1
    while chunk and not found:
        for i in range(CHUNK_RECORDS):
            if chunk.records[i].keeper and accept(&chunk.records[i], context):
                found = &chunk.records[i]
                break
        chunk = chunk.next if chunk.next != first else NULL
    searches -= 1
    return found

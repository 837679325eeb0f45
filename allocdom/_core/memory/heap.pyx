"""An arena over a source's ranges, which keeps memory committed under the blocks that are out."""

cimport cython
from libc.stdint cimport INT64_MAX
from libc.stdlib cimport calloc, free

from allocdom._core.base.interval_tree cimport find_overlap, first_from, insert, last_before, remove
from allocdom._core.base.system cimport bookkeeping_lock, coarse_nanoseconds, mark_usable
from allocdom._core.base.trace_writer cimport POOL, RESERVED, record, recording
from allocdom._core.memory.arena cimport Gap, arena_check, arena_clear, arena_give, arena_take, arena_withdraw, round_up

cdef uint32_t last_heap_id = 0
cdef Node* all_regions = NULL


cdef bint is_pooled(uint64_t address) noexcept:
    """Runs under `bookkeeping_lock`."""
    return find_overlap(all_regions, address, address + 1, NULL, NULL) != NULL


cdef inline Granule* granule_at(Region* region, uint64_t address) noexcept:
    return region.granules + (address - region.node.key) // region.granule_size


cdef inline uint64_t start_of(Granule* granule) noexcept:
    return granule.region.node.key + (granule - granule.region.granules) * granule.region.granule_size


cdef inline void trace_reserved(Heap heap) noexcept:
    if recording.session and heap.traced_in == recording.session:
        record(RESERVED, heap.id, heap.reserved, 0, 0, heap.id, None)


cdef void leave_idle_list(Heap heap, Granule* granule) noexcept:
    if granule.older:
        granule.older.newer = granule.newer
    else:
        heap.oldest_idle = granule.newer
    if granule.newer:
        granule.newer.older = granule.older
    else:
        heap.newest_idle = granule.older


cdef void join_idle_list(Heap heap, Granule* granule, int64_t since) noexcept:
    # Blocks leave the pool's cache late and in any order, but the list stays sorted by age.
    cdef Granule* older = heap.newest_idle
    while older and older.idle_since > since:
        older = older.older
    granule.idle_since = since
    granule.older = older
    granule.newer = older.newer if older else heap.oldest_idle
    if granule.newer:
        granule.newer.older = granule
    else:
        heap.newest_idle = granule
    if older:
        older.newer = granule
    else:
        heap.oldest_idle = granule


cdef void occupy(Heap heap, Region* region, Granule* granule, Granule* last) noexcept:
    while granule <= last:
        if granule.blocks == 0 and granule.committed:
            leave_idle_list(heap, granule)
        granule.region = region
        granule.blocks += 1
        granule += 1


cdef int add_region(Heap heap, uint64_t size, uint64_t alignment) except -1:
    cdef Source source = heap.source
    cdef uint64_t unit = source.granule or source.slab_unit
    cdef uint64_t slack = alignment if alignment > max(source.quantum, source.range_alignment) else 0
    cdef uint64_t needed = round_up(size + slack, unit), address
    size = round_up(source.range_size(needed, heap.addresses), unit)
    if not source.granule:
        heap.shrink(heap.peak_reserved - min(heap.peak_reserved, size), INT64_MAX)
    try:
        address = source.acquire(size)
    except MemoryError:
        if size == needed:
            raise
        size = needed
        address = source.acquire(size)

    cdef uint64_t granule_size = source.granule or size
    cdef Region* region = <Region*>calloc(1, sizeof(Region) + size // granule_size * sizeof(Granule))
    if region == NULL:
        source.release(address, size)
        raise MemoryError("no memory is left for the pool's records")
    region.granules = <Granule*>(region + 1)
    region.granule_size = granule_size
    insert(&heap.regions, &region.node, address, address + size)
    insert(&all_regions, &region.among_all, address, address + size)
    arena_give(&heap.arena, address, size, region)
    heap.addresses += size
    return 0


cdef void retire_if_unused(Heap heap, Region* region) noexcept:
    cdef uint64_t size = region.node.end - region.node.key
    if region.committed == 0 and arena_withdraw(&heap.arena, region.node.key, size):
        remove(&heap.regions, &region.node)
        remove(&all_regions, &region.among_all)
        heap.addresses -= size
        region.next_unused = heap.unused
        heap.unused = region


cdef void release_unused(Heap heap) noexcept:
    """Comes last in any change, because a source may give up the GIL here."""
    cdef Region* region
    while heap.unused:
        region = heap.unused
        heap.unused = region.next_unused
        heap.source.release(region.node.key, region.node.end - region.node.key)
        free(region)


cdef void decommit_idle(Heap heap, uint64_t target, int64_t idle_before, bint evicting) noexcept:
    cdef Granule* first
    cdef Granule* granule
    cdef Region* region
    cdef uint64_t count
    while heap.oldest_idle and heap.oldest_idle.idle_since <= idle_before and heap.reserved > target:
        granule = first = heap.oldest_idle
        region = first.region
        count = 0
        while granule == first + count and granule.idle_since <= idle_before and heap.reserved > target:
            leave_idle_list(heap, granule)
            granule.committed = granule.resident = False
            granule.evicted = evicting
            heap.reserved -= region.granule_size
            count += 1
            granule = heap.oldest_idle
        region.committed -= count
        if heap.source.commits_zeros:
            mark_usable(start_of(first), count * region.granule_size)
        trace_reserved(heap)
        heap.source.decommit(start_of(first), count * region.granule_size)
        retire_if_unused(heap, region)


cdef void make_room(Heap heap, Granule* granule, Granule* last) noexcept:
    """Gives back idle granules rather than raise the peak.

    If released memory is needed again, the pool keeps it and lets its peak grow. The program is then in a loop,
    which would otherwise make system calls for ever.
    """
    cdef uint64_t first_time = 0, again = 0
    while granule <= last:
        if granule.evicted:
            again += granule.region.granule_size
        elif not granule.committed:
            first_time += granule.region.granule_size
        granule += 1
    cdef uint64_t ceiling = max(heap.peak_reserved, heap.reserved + again)
    if first_time:
        decommit_idle(heap, ceiling - min(ceiling, first_time + again), INT64_MAX, True)


cdef int commit_block(Heap heap, Region* region, uint64_t address, uint64_t size, bint zeroed) except -1:
    cdef Granule* granule = granule_at(region, address)
    cdef Granule* last = granule_at(region, address + size - 1)
    cdef uint64_t count, start, end, i
    while granule <= last:
        count = 1
        while granule + count <= last and granule[count].committed == granule.committed:
            count += 1
        start = start_of(granule)
        end = start + count * region.granule_size
        if zeroed and (granule.committed or not heap.source.commits_zeros):
            heap.clear(max(start, address), min(end, address + size) - max(start, address))
        if not granule.committed:
            heap.source.commit(start, end - start)
            for i in range(count):
                granule[i].committed = True
                granule[i].evicted = False
            region.committed += count
            region.touched = max(region.touched, granule - region.granules + count)
            heap.reserved += end - start
            heap.peak_reserved = max(heap.peak_reserved, heap.reserved)
            trace_reserved(heap)
        granule += count
    return 0


cdef bint is_resident(Heap heap, Granule* granule) noexcept:
    granule.resident = granule.resident or heap.source.is_resident(start_of(granule))
    return granule.resident


cdef void measure_gaps(Node* node, uint64_t* largest) noexcept:
    """Raises `largest` to the longest committed stretch of any gap, trying the widest gaps first."""
    if node == NULL:
        return
    measure_gaps(node.right, largest)
    if node.key <= largest[0]:
        return
    cdef Region* region = <Region*>(<Gap*>node).region
    cdef uint64_t start = node.end, position = start, following
    cdef uint64_t end = min(start + node.key, region.node.key + region.touched * region.granule_size)
    while position < end:
        following = position + region.granule_size - (position - region.node.key) % region.granule_size
        if granule_at(region, position).committed:
            largest[0] = max(largest[0], min(following, end) - start)
        else:
            start = following
        position = following
    measure_gaps(node.left, largest)


@cython.final
@cython.no_gc
cdef class Heap:
    def __cinit__(self, Source source not None, str label):
        global last_heap_id
        last_heap_id += 1
        self.source, self.label, self.id = source, label, last_heap_id

    def __dealloc__(self):
        if self.source is not None:
            with cython.critical_section(bookkeeping_lock):
                self.shrink(0, INT64_MAX)
        arena_clear(&self.arena)

    cdef uint64_t take_committed(self, uint64_t size, uint64_t alignment) noexcept:
        """The best fit, or 0 if it would need a call to the source."""
        cdef Region* region
        cdef uint64_t address = arena_take(&self.arena, size, alignment, <void**>&region)
        if address == 0:
            return 0
        cdef Granule* first = granule_at(region, address)
        cdef Granule* last = granule_at(region, address + size - 1)
        cdef Py_ssize_t i
        for i in range(last - first + 1):
            if not first[i].committed:
                arena_give(&self.arena, address, size, region)
                return 0
        occupy(self, region, first, last)
        return address

    cdef uint64_t take_growing(self, uint64_t size, uint64_t alignment, bint zeroed) except 0:
        """The best fit, whatever it needs from the source. Fresh pages are not touched to zero them."""
        cdef Region* region
        cdef uint64_t address = arena_take(&self.arena, size, alignment, <void**>&region)
        while address == 0:
            add_region(self, size, alignment)
            address = arena_take(&self.arena, size, alignment, <void**>&region)
        cdef Granule* first = granule_at(region, address)
        cdef Granule* last = granule_at(region, address + size - 1)
        occupy(self, region, first, last)
        make_room(self, first, last)
        try:
            commit_block(self, region, address, size, zeroed)
        except BaseException:
            self.give(address, size, coarse_nanoseconds())
            retire_if_unused(self, region)
            raise
        finally:
            release_unused(self)
        return address

    cdef void clear(self, uint64_t address, uint64_t size) noexcept:
        """Zeroes a used block, without making memory resident that was never written.

        The source is asked about a whole granule only until it has pages, so a loop that fills its blocks soon stops
        making system calls.
        """
        cdef Region* region = <Region*>last_before(self.regions, address + 1)
        cdef uint64_t end = address + size, step = region.granule_size
        cdef uint64_t start = start_of(granule_at(region, address)), unused
        mark_usable(address, size)
        start += step if start < address else 0
        while start + step <= end:
            unused = 0
            while start + unused + step <= end and not is_resident(self, granule_at(region, start + unused)):
                unused += step
            if unused:
                self.source.zero(address, start - address)
                self.source.decommit(start, unused)  # It may have pages that are swapped out.
                address = start + unused
            start += unused + step
        self.source.zero(address, end - address)

    cdef void give(self, uint64_t address, uint64_t size, int64_t now) noexcept:
        cdef Region* region = <Region*>last_before(self.regions, address + 1)
        cdef Granule* granule = granule_at(region, address)
        cdef Granule* last = granule_at(region, address + size - 1)
        arena_give(&self.arena, address, size, region)
        while granule <= last:
            granule.blocks -= 1
            if granule.blocks == 0 and granule.committed:
                join_idle_list(self, granule, now)
            granule += 1

    cdef void shrink(self, uint64_t target, int64_t idle_before) noexcept:
        """Gives back granules idle since `idle_before`, oldest first, until `target` bytes are reserved."""
        decommit_idle(self, target, idle_before, False)
        release_unused(self)

    cdef void introduce(self, uint64_t root) noexcept:
        """Puts the pool in the trace, the first time that one of its blocks is."""
        if self.traced_in != recording.session:
            self.traced_in = recording.session
            record(POOL, self.id, 0, 0, root, self.id, self.label)
            trace_reserved(self)

    cdef uint64_t largest_free(self) noexcept:
        cdef uint64_t largest = 0
        measure_gaps(self.arena.by_size, &largest)
        return largest

    cdef uint64_t occupied(self) noexcept:
        return self.addresses - self.arena.free_bytes

    cdef int check(self) except -1:
        cdef uint64_t reserved = 0, addresses = 0, idle = 0, i
        cdef Region* region = <Region*>first_from(self.regions, 0)
        cdef Granule* granule
        arena_check(&self.arena)
        while region:
            for i in range(region.touched):
                granule = region.granules + i
                assert granule.committed or granule.blocks == 0, "a block lies on uncommitted memory"
                reserved += granule.committed * region.granule_size
                idle += granule.committed and granule.blocks == 0
            addresses += region.node.end - region.node.key
            region = <Region*>first_from(self.regions, region.node.end)
        granule = self.oldest_idle
        while granule:
            assert granule.committed and granule.blocks == 0, "a granule in use is listed as idle"
            assert granule.newer == NULL or granule.newer.idle_since >= granule.idle_since, "unsorted"
            idle -= 1
            granule = granule.newer
        assert idle == 0, "an idle granule is not listed"
        assert (reserved, addresses) == (self.reserved, self.addresses), "the totals are wrong"
        return 0

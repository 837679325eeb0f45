"""An arena over a source's ranges, which keeps memory committed under the blocks that are out."""

cimport cython
from libc.stdint cimport INT64_MAX
from libc.stdlib cimport calloc, free
from posix.unistd cimport getpid

from allocdom._core.base.interval_tree cimport find_overlap, first_from, insert, last_before, remove
from allocdom._core.base.system cimport (
    bookkeeping_lock, coarse_nanoseconds, current_thread, discard_pages, mark_usable, page_size, sleep_while_equal,
    wake_sleepers,
)
from allocdom._core.base.trace_writer cimport POOL, RESERVED, record, recording
from allocdom._core.memory.arena cimport (
    Gap, arena_check, arena_clear, arena_give, arena_take, arena_trim, arena_withdraw, round_up,
)
from allocdom._core.memory.granules cimport (
    Granule, Run, fill_holes, granule_at, holes_under, list_as_newest, punch_holes, retire_idle_run, start_of, unlist,
)
from allocdom._core.memory.source cimport GRANULE

cdef uint64_t PAGE = page_size()
cdef int MOST_GAPS_TRIED = 16
cdef uint32_t last_heap_id = 0
cdef Node* all_regions = NULL


cdef bint is_pooled(uint64_t address) noexcept:
    """Runs under `bookkeeping_lock`."""
    return find_overlap(all_regions, address, address + 1, NULL, NULL) != NULL


cdef inline Region* region_at(Heap heap, uint64_t address) noexcept nogil:
    return <Region*>last_before(heap.regions, address + 1)


cdef inline void trace_reserved(Heap heap) noexcept:
    if recording.session and heap.traced_in == recording.session:
        record(RESERVED, heap.id, heap.footprint.reserved, 0, 0, heap.id, None)


cdef bint begin_resizing(Heap heap) noexcept:
    """Lets one thread at a time commit or decommit, where that gives up the GIL. False if this thread is at it."""
    if not heap.source.waits_for_device:
        return True
    cdef int process = getpid()  # A forked child must not wait for its parent's thread.
    while heap.resizing_process == process:
        if heap.resizing_thread == current_thread():
            return False
        with nogil:
            sleep_while_equal(&heap.resizing_process, process, 1)
    heap.resizing_process, heap.resizing_thread = process, current_thread()
    return True


cdef void end_resizing(Heap heap) noexcept:
    if heap.resizing_process:
        heap.resizing_process = 0
        wake_sleepers(&heap.resizing_process)


cdef inline bint is_committed(Region* region, uint64_t address, uint64_t size) noexcept:
    cdef Granule* granule = granule_at(region, address)
    while granule <= granule_at(region, address + size - 1):
        if not granule.committed or (granule.holes and holes_under(granule, address, size)):
            return False
        granule += 1
    return True


cdef void occupy(Region* region, Granule* granule, Granule* last) noexcept:
    while granule <= last:
        if granule.blocks == 0:
            unlist(granule)
        granule.region = region
        granule.blocks += 1
        granule += 1


cdef int add_region(Heap heap, uint64_t size, uint64_t alignment) except -1:
    cdef Source source = heap.source
    cdef uint64_t unit = source.granule or source.slab_unit
    cdef uint64_t slack = alignment if alignment > max(source.quantum, source.range_alignment) else 0
    cdef uint64_t needed = round_up(size + slack, unit), address
    size = round_up(source.range_size(needed, heap.addresses), unit)
    try:
        address = source.acquire(size)
    except MemoryError:
        if size == needed:
            raise
        size = needed
        address = source.acquire(size)

    cdef uint64_t granule_size = source.granule_of(size) or size
    cdef Region* region = <Region*>calloc(1, sizeof(Region) + size // granule_size * sizeof(Granule))
    if region == NULL:
        source.release(address, size)
        raise MemoryError("no memory is left for the pool's records")
    region.granules = <Granule*>(region + 1)
    region.granule_size = granule_size
    while 1ULL << region.granule_shift < granule_size:
        region.granule_shift += 1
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


cdef void retire_decayed(Heap heap) noexcept:
    """The decay thread leaves regions in place, because `all_regions` needs `bookkeeping_lock`."""
    cdef Node* region = first_from(heap.regions, 0)
    while region:
        retire_if_unused(heap, <Region*>region)
        region = first_from(heap.regions, region.end)
    heap.has_decayed = False


cdef void decommit_idle(Heap heap, uint64_t target, bint evicting) noexcept:
    cdef Run run = retire_idle_run(&heap.footprint, target, INT64_MAX, evicting)
    while run.size:
        if heap.source.commits_zeros:
            mark_usable(run.address, run.size)
        trace_reserved(heap)
        heap.source.decommit(run.address, run.size)
        retire_if_unused(heap, run.region)
        run = retire_idle_run(&heap.footprint, target, INT64_MAX, evicting)


cdef void make_room(Heap heap, Region* region, uint64_t address, uint64_t size, Bounds bounds) noexcept:
    """Gives back idle memory rather than raise the peak.

    If released memory is needed again, the pool keeps it and lets its peak grow, up to the ceiling. The program is then
    in a loop, which would otherwise make system calls for ever.
    """
    cdef Granule* granule = granule_at(region, address)
    cdef uint64_t needed = 0, again = 0, missing, target = bounds.ceiling
    while granule <= granule_at(region, address + size - 1):
        if granule.committed:
            missing = holes_under(granule, address, size) if granule.holes else 0
        else:
            missing = region.granule_size
        needed += missing
        again += missing * granule.evicted
        granule += 1
    if needed == 0:
        return
    if again < needed:
        target = min(target, max(heap.footprint.peak, heap.footprint.reserved + again))
    target = max(target, bounds.floor, needed)
    decommit_idle(heap, target - needed, True)
    target = max(target, min(bounds.generous, bounds.ceiling))
    punch_holes(&heap.footprint, &heap.arena, target - needed, INT64_MAX, True)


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
        if granule.committed:
            for i in range(count):
                if granule[i].holes:
                    fill_holes(&heap.footprint, granule + i, address, size)
        else:
            heap.source.commit(start, end - start)
            for i in range(count):
                granule[i].committed = True
                granule[i].evicted = False
            region.committed += count
            region.touched = max(region.touched, granule - region.granules + count)
            heap.footprint.reserved += end - start
            if heap.source.has_pages:  # A huge page makes the room beside the block resident too.
                list_as_newest(&heap.footprint.sparse, granule, coarse_nanoseconds())
                list_as_newest(&heap.footprint.sparse, granule + count - 1, coarse_nanoseconds())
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
        if granule_at(region, position).committed and granule_at(region, position).holes == NULL:
            largest[0] = max(largest[0], min(following, end) - start)
        else:
            start = following
        position = following
    measure_gaps(node.left, largest)


cdef uint64_t check_granule(Heap heap, Region* region, Granule* granule) except? 1:
    """Returns the bytes that it has reserved."""
    cdef uint64_t page
    cdef Node* gap
    if not granule.committed:
        assert granule.blocks == 0 or heap.resizing_process, "a block lies on uncommitted memory"
        assert granule.listed_in == NULL and granule.holes == NULL
        return 0
    assert (granule.listed_in == &heap.footprint.idle) == (granule.blocks == 0), "the idle list is wrong"
    if granule.holes == NULL:
        return region.granule_size
    page = start_of(granule)
    while page < start_of(granule) + region.granule_size:
        if holes_under(granule, page, PAGE):
            gap = last_before(heap.arena.by_address, page + 1)
            assert gap != NULL and gap.end >= page + PAGE, "a block lies on a hole"
        page += PAGE
    return region.granule_size - granule.holes.nbytes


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
                self.shrink(0)
        arena_clear(&self.arena)

    cdef uint64_t take_committed(self, uint64_t size, uint64_t alignment) noexcept:
        """The best fit that needs no call to the source, or 0. A large block also tries the next few gaps by size."""
        cdef Region* region
        cdef Node* gap
        cdef uint64_t address = arena_take(&self.arena, size, alignment, <void**>&region), width = size
        cdef int tries = MOST_GAPS_TRIED if size >= GRANULE and alignment <= self.source.quantum else 0
        while address and not is_committed(region, address, size):
            arena_give(&self.arena, address, width, region)
            gap = first_from(self.arena.by_size, width + 1) if tries else NULL
            if gap == NULL:
                return 0
            width, tries = gap.key, tries - 1
            address = arena_take(&self.arena, width, self.source.quantum, <void**>&region)
        if address:
            if width > size:
                arena_give(&self.arena, address + size, width - size, region)
            occupy(region, granule_at(region, address), granule_at(region, address + size - 1))
        return address

    cdef uint64_t take_growing(self, uint64_t size, uint64_t alignment, bint zeroed, Bounds bounds) except 0:
        """The best fit, whatever it needs from the source. Fresh pages are not touched to zero them."""
        cdef Region* region
        cdef uint64_t address = arena_take(&self.arena, size, alignment, <void**>&region)
        while address == 0:
            add_region(self, size, alignment)
            address = arena_take(&self.arena, size, alignment, <void**>&region)
        occupy(region, granule_at(region, address), granule_at(region, address + size - 1))
        if not begin_resizing(self):
            self.give(address, size, coarse_nanoseconds())
            raise MemoryError("a finalizer or a signal handler cannot grow a pool that its thread is resizing")
        try:
            if self.source.has_pages:
                make_room(self, region, address, size, bounds)
            commit_block(self, region, address, size, zeroed)
        except BaseException:
            self.give(address, size, coarse_nanoseconds())
            retire_if_unused(self, region)
            raise
        finally:
            self.footprint.peak = max(self.footprint.peak, self.footprint.reserved)
            trace_reserved(self)
            end_resizing(self)
            release_unused(self)
        return address

    cdef void clear(self, uint64_t address, uint64_t size) noexcept:
        """Zeroes a used block, without making memory resident that was never written.

        The source is asked about a whole granule only until it has pages, so a loop that fills its blocks soon stops
        making system calls.
        """
        cdef Region* region = region_at(self, address)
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

    cdef void split(self, uint64_t address) noexcept:
        """Makes two blocks of the one that has this address inside it."""
        cdef Granule* granule = granule_at(region_at(self, address), address)
        granule.blocks += start_of(granule) != address

    cdef void give(self, uint64_t address, uint64_t size, int64_t now) noexcept nogil:
        cdef Region* region = region_at(self, address)
        cdef Granule* granule = granule_at(region, address)
        cdef Granule* last = granule_at(region, address + size - 1)
        cdef bint may_free_pages = arena_give(&self.arena, address, size, region) >= PAGE and self.source.has_pages
        while granule <= last:
            granule.blocks -= 1
            if granule.committed and (granule.blocks == 0 or may_free_pages):
                list_as_newest(&self.footprint.sparse if granule.blocks else &self.footprint.idle, granule, now)
            granule += 1

    cdef void shrink(self, uint64_t target) noexcept:
        """Gives back idle granules and then free pages, oldest first, until `target` bytes are reserved."""
        if not begin_resizing(self):
            return
        decommit_idle(self, target, False)
        if self.source.has_pages:
            punch_holes(&self.footprint, &self.arena, target, INT64_MAX, False)
            trace_reserved(self)
        if self.has_decayed:
            retire_decayed(self)
        arena_trim(&self.arena)
        end_resizing(self)
        release_unused(self)

    cdef void decay(self, uint64_t target, int64_t idle_before) noexcept nogil:
        """The same for what has been idle since `idle_before`. The source must have pages."""
        cdef Run run = retire_idle_run(&self.footprint, target, idle_before, False)
        while run.size:
            mark_usable(run.address, run.size)
            discard_pages(run.address, run.size)
            self.has_decayed = True
            run = retire_idle_run(&self.footprint, target, idle_before, False)
        punch_holes(&self.footprint, &self.arena, target, idle_before, False)
        if self.footprint.idle.oldest == NULL and self.footprint.sparse.oldest == NULL:
            arena_trim(&self.arena)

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
        cdef uint64_t reserved = 0, addresses = 0, i
        cdef Region* region = <Region*>first_from(self.regions, 0)
        arena_check(&self.arena)
        while region:
            for i in range(region.touched):
                reserved += check_granule(self, region, region.granules + i)
            addresses += region.node.end - region.node.key
            region = <Region*>first_from(self.regions, region.node.end)
        assert (reserved, addresses) == (self.footprint.reserved, self.addresses), "the totals are wrong"
        return 0

"""Best fit with splitting and merging. It hands out addresses and never touches the memory.

Only gaps have records, so a live block costs nothing here: its holder remembers its size.
"""

from libc.stdlib cimport free, malloc

from allocdom._core.base.interval_tree cimport check_tree, first_from, insert, last_before, remove
from allocdom._core.base.system cimport trim_malloc


cdef enum:
    MANY_GAPS = 32768  # a few MiB of records


cdef void add_gap(Arena* arena, uint64_t start, uint64_t end, void* region) noexcept nogil:
    if start == end:
        return
    cdef Gap* gap = arena.spare if arena.spare else <Gap*>malloc(sizeof(Gap))
    arena.spare = NULL
    if gap == NULL:
        return  # Freeing cannot fail. The addresses are lost, and their pages still go back.
    gap.region = region
    insert(&arena.by_size, &gap.by_size, end - start, start)
    insert(&arena.by_address, &gap.by_address, start, end)
    arena.free_bytes += end - start
    arena.gaps += 1
    arena.most_gaps = max(arena.most_gaps, arena.gaps)


cdef void drop_gap(Arena* arena, Gap* gap) noexcept nogil:
    remove(&arena.by_size, &gap.by_size)
    remove(&arena.by_address, &gap.by_address)
    arena.free_bytes -= gap.by_size.key
    arena.gaps -= 1
    if arena.spare:
        free(arena.spare)
    arena.spare = gap


cdef inline void move_start(Arena* arena, Gap* gap, uint64_t start) noexcept nogil:
    """The commonest change to a gap. It passes no other, so it keeps its place in the order by address."""
    arena.free_bytes += gap.by_address.key - start
    gap.by_address.key = start
    remove(&arena.by_size, &gap.by_size)
    insert(&arena.by_size, &gap.by_size, gap.by_address.end - start, start)


cdef uint64_t arena_take(Arena* arena, uint64_t size, uint64_t alignment, void** region) noexcept nogil:
    """The address of a block cut from the smallest gap that holds it, or 0."""
    cdef Gap* gap = <Gap*>first_from(arena.by_size, size)
    if gap and round_up(gap.by_address.key, alignment) + size > gap.by_address.end:
        gap = <Gap*>first_from(arena.by_size, size + alignment - 1)
    if gap == NULL:
        return 0
    cdef uint64_t start = gap.by_address.key, end = gap.by_address.end
    cdef uint64_t address = round_up(start, alignment)
    region[0] = gap.region
    if address == start and address + size < end:
        move_start(arena, gap, address + size)
        return address
    drop_gap(arena, gap)
    add_gap(arena, start, address, region[0])
    add_gap(arena, address + size, end, region[0])
    return address


cdef uint64_t arena_give(Arena* arena, uint64_t address, uint64_t size, void* region) noexcept nogil:
    """Returns the size of the gap that the block has become part of."""
    cdef uint64_t start = address, end = address + size
    cdef Gap* before = gap_at(last_before(arena.by_address, start))
    cdef Gap* after = gap_at(first_from(arena.by_address, end))
    if before and before.by_address.end == start and before.region == region:
        start = before.by_address.key
        drop_gap(arena, before)
    if after and after.by_address.key == end and after.region == region:
        end = after.by_address.end
        move_start(arena, after, start)
    else:
        add_gap(arena, start, end, region)
    return end - start


cdef bint arena_withdraw(Arena* arena, uint64_t address, uint64_t size) noexcept nogil:
    """Forgets the gap that is exactly this range, if there is one."""
    cdef Gap* gap = gap_at(first_from(arena.by_address, address))
    if gap == NULL or gap.by_address.key != address or gap.by_size.key != size:
        return False
    drop_gap(arena, gap)
    return True


cdef void arena_trim(Arena* arena) noexcept nogil:
    """Gives back the memory of gap records, if there used to be many more. `free` alone would keep it."""
    if arena.most_gaps > arena.gaps + MANY_GAPS:
        arena.most_gaps = arena.gaps
        trim_malloc()


cdef void arena_clear(Arena* arena) noexcept nogil:
    while arena.by_size:
        drop_gap(arena, <Gap*>arena.by_size)
    free(arena.spare)
    arena.spare = NULL


cdef int arena_check(Arena* arena) except -1:
    cdef uint64_t total = 0
    cdef Gap* previous = NULL
    cdef Gap* gap = gap_at(first_from(arena.by_address, 0))
    assert check_tree(arena.by_size) == check_tree(arena.by_address), "the two indexes disagree"
    while gap:
        assert gap.by_size.key == gap.by_address.end - gap.by_address.key > 0, "a gap has the wrong size"
        if previous:
            assert previous.by_address.end <= gap.by_address.key, "gaps overlap"
            assert previous.by_address.end < gap.by_address.key or previous.region != gap.region, "unmerged"
        total += gap.by_size.key
        previous, gap = gap, gap_at(first_from(arena.by_address, gap.by_address.key + 1))
    assert total == arena.free_bytes, "free bytes are miscounted"
    return 0

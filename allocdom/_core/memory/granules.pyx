"""Chooses the memory that a heap gives back: idle granules, and the free pages between blocks.

A free page that has gone back is a hole. Nothing here needs the GIL, because the decay thread calls it too.
"""

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from allocdom._core.base.interval_tree cimport first_from, last_before
from allocdom._core.base.system cimport discard_pages, page_size, split_huge_page, use_huge_pages
from allocdom._core.memory.source cimport GRANULE


cdef enum:
    WORTH_SPLITTING = GRANULE // 16  # A huge page is not split to give back less.

cdef uint64_t PAGE = page_size()


cdef inline bint has_page(Holes* holes, uint64_t page) noexcept nogil:
    return holes.pages[page // 64] >> page % 64 & 1


cdef inline void flip_page(Holes* holes, uint64_t page) noexcept nogil:
    holes.pages[page // 64] ^= 1ULL << page % 64


cdef void forget_holes(Granule* granule) noexcept nogil:
    free(granule.holes)
    granule.holes = NULL
    if start_of(granule) + GRANULE < granule.region.node.end:  # A region's last granule always has small pages.
        use_huge_pages(start_of(granule), GRANULE, True)


cdef Run retire_idle_run(Footprint* footprint, uint64_t target, int64_t idle_before, bint evicting) noexcept nogil:
    """Marks the oldest idle granules as uncommitted, for the caller to decommit. The run is empty if none is to go."""
    cdef Granule* granule = footprint.idle.oldest
    cdef Granule* following = granule
    cdef Run run = Run(granule.region, start_of(granule), 0) if granule else Run(NULL, 0, 0)
    while granule and granule == following and granule.listed_at <= idle_before and footprint.reserved > target:
        unlist(granule)
        if granule.holes:
            footprint.reserved += granule.holes.nbytes
            forget_holes(granule)
        granule.committed = granule.resident = False
        granule.evicted = evicting
        footprint.reserved -= run.region.granule_size
        run.region.committed -= 1
        run.size += run.region.granule_size
        granule, following = footprint.idle.oldest, granule + 1
    return run


cdef void find_free_pages(Arena* arena, Granule* granule, Holes* found) noexcept nogil:
    """Those that are not holes yet."""
    cdef uint64_t start = start_of(granule), end = start + GRANULE, position = start, page
    cdef Node* gap
    memset(found, 0, sizeof(Holes))
    while position < end:
        gap = last_before(arena.by_address, position + 1)
        if gap == NULL or gap.end < position + PAGE:
            gap = first_from(arena.by_address, position + 1)
            position = (gap.key + PAGE - 1) & -PAGE if gap else end
            continue
        while position + PAGE <= min(gap.end, end):
            page = (position - start) // PAGE
            if granule.holes == NULL or not has_page(granule.holes, page):
                flip_page(found, page)
                found.nbytes += PAGE
            position += PAGE


cdef uint64_t punch_granule(Arena* arena, Granule* granule) noexcept nogil:
    """Returns the number of bytes given back."""
    cdef Holes found
    cdef uint64_t start = start_of(granule), first = 0, page
    cdef bint whole = granule.holes == NULL
    find_free_pages(arena, granule, &found)
    if whole:
        granule.holes = <Holes*>calloc(1, sizeof(Holes)) if found.nbytes >= WORTH_SPLITTING else NULL
        if granule.holes == NULL:
            return 0
        use_huge_pages(start, GRANULE, False)  # or the kernel would fill the holes again, to make a huge page
    for page in range(GRANULE // PAGE + 1):
        if page < GRANULE // PAGE and has_page(&found, page):
            flip_page(granule.holes, page)
            continue
        if first < page:
            if whole:
                split_huge_page(start + first * PAGE)
                whole = False
            discard_pages(start + first * PAGE, (page - first) * PAGE)
        first = page + 1
    granule.holes.nbytes += found.nbytes
    return found.nbytes


cdef void punch_holes(
    Footprint* footprint, Arena* arena, uint64_t target, int64_t idle_before, bint evicting
) noexcept nogil:
    """Gives back the free pages of the granules where nothing was freed since `idle_before`, down to `target` bytes."""
    cdef Granule* granule = footprint.sparse.oldest
    while granule and granule.listed_at <= idle_before and footprint.reserved > target:
        unlist(granule)
        footprint.reserved -= punch_granule(arena, granule)
        granule.evicted = evicting
        granule = footprint.sparse.oldest


cdef uint64_t visit_holes(Granule* granule, uint64_t address, uint64_t size, bint fill) noexcept nogil:
    cdef uint64_t start = start_of(granule), nbytes = 0, page
    for page in range((max(address, start) - start) // PAGE, (min(address + size - start, GRANULE) + PAGE - 1) // PAGE):
        if has_page(granule.holes, page):
            nbytes += PAGE
            if fill:
                flip_page(granule.holes, page)
    return nbytes


cdef uint64_t holes_under(Granule* granule, uint64_t address, uint64_t size) noexcept nogil:
    """How many bytes of holes a block meets, in a granule that has some."""
    return visit_holes(granule, address, size, False)


cdef void fill_holes(Footprint* footprint, Granule* granule, uint64_t address, uint64_t size) noexcept nogil:
    """Counts them as reserved again. The system brings the pages back when they are touched."""
    cdef uint64_t nbytes = visit_holes(granule, address, size, True)
    footprint.reserved += nbytes
    granule.holes.nbytes -= nbytes
    if granule.holes.nbytes == 0:
        forget_holes(granule)

from libc.stdint cimport int64_t, uint32_t, uint64_t

from allocdom._core.base.interval_tree cimport Node
from allocdom._core.memory.arena cimport Arena


cdef struct Region
cdef struct Granule

cdef struct GranuleList:
    Granule* oldest
    Granule* newest

cdef struct Holes:
    uint64_t nbytes
    uint64_t pages[8]  # a bit for each page

cdef struct Granule:
    GranuleList* listed_in  # or NULL
    Granule* older
    Granule* newer
    int64_t listed_at
    Region* region
    Holes* holes  # the pages that have gone back while the granule stays committed, or NULL
    uint32_t blocks
    unsigned char committed
    unsigned char evicted   # it, or its holes, went back to keep the peak down
    unsigned char resident  # the system was seen to have pages behind it

cdef struct Region:
    Node node       # its addresses
    Node among_all  # the same, among those of every heap
    Region* next_unused
    Granule* granules
    uint64_t granule_size
    int granule_shift
    uint64_t committed  # granules
    uint64_t touched    # granules below this index have been committed at some time

# The memory that a heap holds from its source.
cdef struct Footprint:
    uint64_t reserved, peak
    GranuleList idle    # committed, with no block
    GranuleList sparse  # with blocks, and perhaps with free pages that have not gone back

# Neighbouring granules of one region.
cdef struct Run:
    Region* region
    uint64_t address, size


cdef Run retire_idle_run(Footprint* footprint, uint64_t target, int64_t idle_before, bint evicting) noexcept nogil
cdef void punch_holes(
    Footprint* footprint, Arena* arena, uint64_t target, int64_t idle_before, bint evicting
) noexcept nogil
cdef uint64_t holes_under(Granule* granule, uint64_t address, uint64_t size) noexcept nogil
cdef void fill_holes(Footprint* footprint, Granule* granule, uint64_t address, uint64_t size) noexcept nogil


cdef inline Granule* granule_at(Region* region, uint64_t address) noexcept nogil:
    return region.granules + ((address - region.node.key) >> region.granule_shift)


cdef inline uint64_t start_of(Granule* granule) noexcept nogil:
    return granule.region.node.key + (granule - granule.region.granules) * granule.region.granule_size


cdef inline void unlist(Granule* granule) noexcept nogil:
    if granule.listed_in == NULL:
        return
    if granule.older:
        granule.older.newer = granule.newer
    else:
        granule.listed_in.oldest = granule.newer
    if granule.newer:
        granule.newer.older = granule.older
    else:
        granule.listed_in.newest = granule.older
    granule.listed_in = NULL


cdef inline void list_as_newest(GranuleList* granules, Granule* granule, int64_t now) noexcept nogil:
    unlist(granule)
    granule.listed_in, granule.listed_at, granule.older, granule.newer = granules, now, granules.newest, NULL
    if granules.newest:
        granules.newest.newer = granule
    else:
        granules.oldest = granule
    granules.newest = granule

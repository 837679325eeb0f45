from libc.stdint cimport uint64_t

from allocdom._core.base.interval_tree cimport Node, insert, remove
from allocdom._core.ownership.allocation cimport ADOPTED, Allocation, AllocationVisitor


cdef struct Listing:
    Node node
    Allocation* allocation  # NULL unless it is listed

cdef struct Listings:
    Node* adopted
    Node* exported  # memory of our own, once for each export

cdef Listings listings

# These run under `bookkeeping_lock`. Ranges of addresses are [low, high).
cdef Allocation* find_adopted(uint64_t low, uint64_t high, AllocationVisitor accept, void* context) noexcept
cdef Allocation* find_own(uint64_t low, uint64_t high) noexcept


cdef inline Node** tree_for(Allocation* allocation) noexcept:
    return &listings.adopted if allocation.flags & ADOPTED else &listings.exported


cdef inline void list_range(Listing* listing, Allocation* allocation) noexcept:
    """Whatever has the listing must keep the allocation's record alive."""
    cdef uint64_t start = <uint64_t>allocation.address
    listing.allocation = allocation
    insert(tree_for(allocation), &listing.node, start, start + allocation.nbytes)


cdef inline void list_export(Listing* listing, Allocation* allocation) noexcept:
    if not allocation.flags & ADOPTED:  # Adopted memory is listed already.
        list_range(listing, allocation)


cdef inline void unlist_range(Listing* listing) noexcept:
    if listing.allocation:
        remove(tree_for(listing.allocation), &listing.node)
        listing.allocation = NULL

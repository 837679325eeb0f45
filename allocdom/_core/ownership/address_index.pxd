from libc.stdint cimport uint64_t

from allocdom._core.base.interval_tree cimport Node, insert, remove
from allocdom._core.ownership.allocation cimport Allocation


cdef struct Listing:
    Node node
    Allocation* allocation  # NULL unless it is listed

cdef struct Listings:
    Node* root

cdef Listings listings

# These run under `bookkeeping_lock`.
cdef bint encloses(Allocation* allocation, void* span) noexcept
cdef Allocation* allocation_around(uint64_t* span) noexcept


cdef inline void list_range(Listing* listing, Allocation* allocation) noexcept:
    """Whatever has the listing must keep the allocation's record alive."""
    cdef uint64_t start = <uint64_t>allocation.address
    listing.allocation = allocation
    insert(&listings.root, &listing.node, start, start + allocation.nbytes)


cdef inline void unlist_range(Listing* listing) noexcept:
    if listing.allocation:
        remove(&listings.root, &listing.node)

"""Finds allocations by address. Only adopted and exported ones are listed, so that allocating pays nothing for it."""

from allocdom._core.base.interval_tree cimport find_overlap
from allocdom._core.memory.heap cimport is_pooled
from allocdom._core.ownership.allocation cimport find_allocation


cdef struct Search:
    AllocationVisitor accept
    void* context


cdef bint is_accepted(Node* node, void* context) noexcept:
    cdef Search* search = <Search*>context
    return search.accept((<Listing*>node).allocation, search.context)


cdef Allocation* find_adopted(uint64_t low, uint64_t high, AllocationVisitor accept, void* context) noexcept:
    """The first adopted allocation that has some of these addresses, and that `accept` takes."""
    cdef Search search = Search(accept, context)
    cdef Listing* listing = <Listing*>find_overlap(listings.adopted, low, high, is_accepted, &search)
    return listing.allocation if listing else NULL


cdef bint is_own_and_meets(Allocation* allocation, void* span) noexcept:
    cdef uint64_t start = <uint64_t>allocation.address, low = (<uint64_t*>span)[0], high = (<uint64_t*>span)[1]
    return max(start, low) < min(start + allocation.nbytes, high) and not allocation.flags & ADOPTED


cdef Allocation* find_own(uint64_t low, uint64_t high) noexcept:
    """An allocation that we made ourselves and that has some of these addresses, or NULL."""
    cdef Listing* listing = <Listing*>find_overlap(listings.exported, low, high, NULL, NULL)
    cdef uint64_t[2] span = [low, high]
    if listing:
        return listing.allocation
    if is_pooled(low) or is_pooled(high - 1):
        return find_allocation(is_own_and_meets, span)  # Its address left with no export, so all have to be searched.
    return NULL

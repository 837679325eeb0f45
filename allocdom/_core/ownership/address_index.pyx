"""Finds allocations by address. Only adopted and exported ones are listed, so that allocating pays nothing for it."""

from allocdom._core.base.interval_tree cimport find_overlap
from allocdom._core.memory.heap cimport is_pooled
from allocdom._core.ownership.allocation cimport ADOPTED, find_allocation


cdef bint encloses(Allocation* allocation, void* span) noexcept:
    cdef uint64_t start = <uint64_t>allocation.address
    return start <= (<uint64_t*>span)[0] and (<uint64_t*>span)[1] <= start + allocation.nbytes


cdef bint encloses_unfreed(Node* node, void* span) noexcept:
    return (<Listing*>node).allocation.buffers and encloses((<Listing*>node).allocation, span)


cdef Allocation* allocation_around(uint64_t* span) noexcept:
    """The allocation that covers the addresses [span[0], span[1]), or NULL."""
    cdef Listing* listing = <Listing*>find_overlap(listings.root, span[0], span[1], encloses_unfreed, span)
    if (listing == NULL or listing.allocation.flags & ADOPTED) and is_pooled(span[0]):
        return find_allocation(encloses, span)  # Its address left with no export, so all have to be searched.
    return listing.allocation if listing else NULL

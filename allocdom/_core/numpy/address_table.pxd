from allocdom._core.ownership.allocation cimport Allocation


cdef struct AddressTable:
    Allocation** slots
    size_t mask, used


cdef enum:
    FEWEST_SLOTS = 4096

cdef int resize_table(AddressTable* table, size_t count) except -1
cdef void shrink_table(AddressTable* table) noexcept


cdef inline size_t home_of(AddressTable* table, void* address) noexcept:
    return (<size_t>address * 0x9E3779B97F4A7C15ULL >> 32) & table.mask


cdef inline size_t slot_of(AddressTable* table, void* address) noexcept:
    cdef size_t slot = home_of(table, address)
    while table.slots[slot] and table.slots[slot].address != address:
        slot = (slot + 1) & table.mask
    return slot


cdef inline Allocation* look_up(AddressTable* table, void* address) noexcept:
    return table.slots[slot_of(table, address)]


cdef inline int reserve_entry(AddressTable* table) except -1:
    return resize_table(table, 4 * (table.mask + 1)) if 2 * table.used > table.mask else 0


cdef inline void add_entry(AddressTable* table, Allocation* allocation) noexcept:
    """Follows `reserve_entry`."""
    table.slots[slot_of(table, allocation.address)] = allocation
    table.used += 1


cdef inline Allocation* pop_entry(AddressTable* table, void* address) noexcept:
    """Moves later entries up, so that no search stops early at the hole."""
    cdef Allocation** slots = table.slots
    cdef size_t mask = table.mask, hole = slot_of(table, address), slot = (hole + 1) & mask
    cdef Allocation* found = slots[hole]
    if found:
        while slots[slot]:
            if (slot - home_of(table, slots[slot].address)) & mask >= (slot - hole) & mask:
                slots[hole], hole = slots[slot], slot
            slot = (slot + 1) & mask
        slots[hole] = NULL
        table.used -= 1
        if mask > FEWEST_SLOTS and table.used < mask // 64:
            shrink_table(table)
    return found

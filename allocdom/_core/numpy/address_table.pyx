"""A hash table that finds an allocation by its address."""

from libc.stdlib cimport calloc, free


cdef int resize_table(AddressTable* table, size_t count) except -1:
    """`count` is a power of two."""
    cdef AddressTable resized = AddressTable(<Allocation**>calloc(count, sizeof(Allocation*)), count - 1, 0)
    cdef size_t i
    if resized.slots == NULL:
        raise MemoryError
    for i in range(table.mask + 1 if table.slots else 0):
        if table.slots[i]:
            add_entry(&resized, table.slots[i])
    free(table.slots)
    table[0] = resized
    return 0

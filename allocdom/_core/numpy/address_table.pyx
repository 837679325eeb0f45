"""A hash table that finds an allocation by its address. All of it runs under `bookkeeping_lock`."""

from libc.stdint cimport uint64_t

from allocdom._core.memory.pool cimport bookkeeping_pool, pool_give, pool_take


cdef int resize_table(AddressTable* table, size_t count) except -1:
    """`count` is a power of two."""
    cdef Allocation** slots = <Allocation**>pool_take(bookkeeping_pool, count * sizeof(Allocation*), 64, True)
    cdef AddressTable old = table[0]
    cdef size_t i
    if slots == NULL:
        raise MemoryError
    table[0] = AddressTable(slots, count - 1, 0)
    if old.slots:
        for i in range(old.mask + 1):
            if old.slots[i]:
                add_entry(table, old.slots[i])
        pool_give(bookkeeping_pool, <uint64_t>old.slots, (old.mask + 1) * sizeof(Allocation*))
    return 0


cdef void shrink_table(AddressTable* table) noexcept:
    try:
        resize_table(table, (table.mask + 1) // 4)
    except MemoryError:
        pass  # The larger table still works.

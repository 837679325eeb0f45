from libc.stdint cimport uint64_t

from allocdom._core.base.interval_tree cimport Node


cdef struct Gap:
    Node by_size     # key: size, end: address
    Node by_address  # key: address, end: address + size
    void* region     # gaps of different regions never merge

cdef struct Arena:
    Node* by_size
    Node* by_address
    Gap* spare
    uint64_t free_bytes
    uint64_t gaps, most_gaps

cdef uint64_t arena_take(Arena* arena, uint64_t size, uint64_t alignment, void** region) noexcept nogil
cdef uint64_t arena_give(Arena* arena, uint64_t address, uint64_t size, void* region) noexcept nogil
cdef bint arena_withdraw(Arena* arena, uint64_t address, uint64_t size) noexcept nogil
cdef void arena_trim(Arena* arena) noexcept nogil
cdef void arena_clear(Arena* arena) noexcept nogil
cdef int arena_check(Arena* arena) except -1


cdef inline Gap* gap_at(Node* by_address) noexcept nogil:
    return <Gap*>(by_address - 1) if by_address else NULL


cdef inline uint64_t round_up(uint64_t value, uint64_t power_of_two) noexcept nogil:
    return (value + power_of_two - 1) & ~(power_of_two - 1)

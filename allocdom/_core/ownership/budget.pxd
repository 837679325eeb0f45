from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.memory.places cimport KIND_COUNT, Place
from allocdom._core.memory.pool cimport Pool


cdef struct Ledger:
    Ledger* parent
    uint64_t in_use, peak, limit, live, total, reads, writes, refusals
    uint64_t kind_in_use[KIND_COUNT]
    uint64_t kind_limit[KIND_COUNT]


cdef enum:
    FENCES = 1
    GUARD_PAGES = 2

cdef enum:
    QUICK_PLACES = 8


cdef class Owner:
    cdef readonly uint64_t id
    cdef readonly str name
    cdef readonly Owner parent
    cdef readonly object limit
    cdef Ledger ledger
    cdef readonly int depth
    cdef int debugging
    cdef list findings  # of corruption; shared like the pools
    cdef unsigned int traced_in
    cdef dict pools_by_place  # by place; a root and its descendants share it
    cdef Place default_place
    cdef PyObject* known_pools[QUICK_PLACES]  # by the place's index; borrowed, or NULL
    cdef uint64_t default_alignment
    cdef object __weakref__


cdef int set_up_owner(Owner owner, object name, Owner parent, object limit, Place place) except -1
cdef Pool pool_for(Owner owner, Place place)
cdef void introduce_owner(Owner owner) noexcept
cdef void trace_refusal(Owner owner, uint64_t allocation_id, uint64_t nbytes, str what) noexcept
cdef object snapshot(Owner owner)


cdef inline PyObject* known_pool(Owner owner, Place place) noexcept:
    """Borrowed from the owner, which never drops a pool. NULL if `pool_for` has to be asked."""
    return owner.known_pools[place.index] if place.index < QUICK_PLACES else NULL


cdef inline bint fits(Ledger* ledger, int kind, uint64_t nbytes) noexcept:
    return (
        ledger.in_use + nbytes <= ledger.limit and ledger.kind_in_use[kind] + nbytes <= ledger.kind_limit[kind]
    )


cdef inline void refund(Ledger* ledger, Ledger* stop, int kind, uint64_t nbytes) noexcept:
    while ledger != stop:
        ledger.in_use -= nbytes
        ledger.kind_in_use[kind] -= nbytes
        ledger.live -= 1
        ledger = ledger.parent


cdef inline bint try_charge(Ledger* first, int kind, uint64_t nbytes) noexcept:
    cdef Ledger* ledger = first
    while ledger:
        if not fits(ledger, kind, nbytes):
            refund(first, ledger, kind, nbytes)
            return False
        ledger.in_use += nbytes
        ledger.kind_in_use[kind] += nbytes
        ledger.live += 1
        ledger = ledger.parent
    return True


cdef inline void confirm_charge(Ledger* ledger) noexcept:
    """Follows `try_charge` once the memory is there, so that a failure leaves no trace."""
    while ledger:
        ledger.total += 1
        ledger.peak = max(ledger.peak, ledger.in_use)
        ledger = ledger.parent


cdef inline void count_mapping(Ledger* ledger, bint reads, bint writes) noexcept:
    while ledger:
        ledger.reads += reads
        ledger.writes += writes
        ledger = ledger.parent


cdef inline void count_refusal(Ledger* ledger) noexcept:
    while ledger:
        ledger.refusals += 1
        ledger = ledger.parent


cdef inline bint descends_from(Ledger* ledger, Ledger* ancestor) noexcept:
    while ledger and ledger != ancestor:
        ledger = ledger.parent
    return ledger != NULL

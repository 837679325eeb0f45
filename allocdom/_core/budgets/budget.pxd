from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.budgets.ledger cimport (
    Demand, Ledger, confirm_charge, count_mapping, count_refusal, descends_from, refund, try_charge,
)
from allocdom._core.memory.places cimport Place
from allocdom._core.memory.pool cimport Pool


cdef enum:
    FENCES = 1
    GUARD_PAGES = 2

cdef enum:
    QUICK_PLACES = 8


cdef class Owner:
    cdef readonly uint64_t id
    cdef readonly str name
    cdef readonly Owner parent
    cdef readonly int depth
    cdef readonly str last_refusal
    cdef object limit_as_given  # None, an int or a SizesByKind
    cdef Owner enclosing  # of a reservation: the one in whose block it was entered, or None
    cdef Ledger ledger
    cdef int debugging
    cdef unsigned int traced_in
    cdef Place default_place
    cdef PyObject* known_pools[QUICK_PLACES]  # by the place's index; borrowed, or NULL
    cdef uint64_t default_alignment
    cdef set child_references
    cdef object __weakref__

    # A root and its descendants share these.
    cdef dict pools_by_place
    cdef list findings  # of corruption
    cdef list meters, pressure_callbacks

    cdef Owner new_child(self, object name)


cdef int set_up_root(Owner owner, object name, Place place) except -1
cdef int set_up_child(Owner owner, object name, Owner parent) except -1
cdef int enlist(Owner owner) except -1
cdef list children_of(Owner owner)
cdef object parse_limits(object limit, str what)
cdef Demand demand_of(object limit) except *
cdef int store_limit(Owner owner, object limit) except -1
cdef Pool pool_for(Owner owner, Place place)
cdef void introduce_owner(Owner owner) noexcept
cdef void trace_refusal(Owner owner, uint64_t allocation_id, uint64_t nbytes, str what) noexcept
cdef object snapshot(Owner owner)


cdef inline PyObject* known_pool(Owner owner, Place place) noexcept:
    """Borrowed from the owner, which never drops a pool. NULL if `pool_for` has to be asked."""
    return owner.known_pools[place.index] if place.index < QUICK_PLACES else NULL

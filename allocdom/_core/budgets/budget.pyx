"""The part of a domain that allocations need: its identity, limits and counters."""

import itertools
import operator
import weakref
from collections.abc import Mapping

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX

from allocdom._core.base.call_sites cimport current_site, site_name
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.trace_writer cimport DOMAIN, REFUSAL, record, recording
from allocdom._core.budgets.ledger cimport ACCOUNTS, ALL, account_of
from allocdom._core.memory.places cimport KIND_COUNT, kind_index_of

from allocdom._core.base.sizes import MAX_BYTES, parse_limit, parse_share, parse_size
from allocdom._core.base.stats import DomainStats, SizesByKind
from allocdom._core.memory.places import KINDS

# Every allocation visits all ancestors.
cdef int MAX_DEPTH = 256

cdef object owner_ids = itertools.count(1)
cdef set root_references = set()
cdef object weak_reference = weakref.ref


@cython.no_gc_clear  # A ledger points into its parent.
cdef class Owner:
    cdef Owner new_child(self, object name):
        """One with no limit, which is not listed until `enlist`."""
        raise NotImplementedError


cdef int set_identity(Owner owner, object name) except -1:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a domain's name must be text, not {type(name).__name__}")
    owner.ledger.owner = <void*>owner
    owner.id = next(owner_ids)
    owner.name = f"domain-{owner.id}" if name is None else str(name)
    return store_limit(owner, None)


cdef int set_up_root(Owner owner, object name, Place place) except -1:
    owner.pools_by_place, owner.findings, owner.meters, owner.pressure_callbacks = {}, [], [], []
    owner.default_place = place
    pool_for(owner, place)
    return set_identity(owner, name)


cdef int set_up_child(Owner owner, object name, Owner parent) except -1:
    if parent.depth >= MAX_DEPTH:
        raise ValueError(f"domains nest at most {MAX_DEPTH} deep")
    owner.parent, owner.ledger.parent, owner.depth = parent, &parent.ledger, parent.depth + 1
    owner.pools_by_place, owner.findings = parent.pools_by_place, parent.findings
    owner.meters, owner.pressure_callbacks = parent.meters, parent.pressure_callbacks
    owner.default_place, owner.default_alignment = parent.default_place, parent.default_alignment
    owner.debugging, owner.known_pools = parent.debugging, parent.known_pools
    return set_identity(owner, name)


cdef int enlist(Owner owner) except -1:
    """Lists it among its parent's children, or among the roots, for as long as it lives."""
    cdef Owner parent = owner.parent
    with cython.critical_section(bookkeeping_lock):
        if parent is not None and parent.child_references is None:
            parent.child_references = set()
    cdef set siblings = root_references if parent is None else parent.child_references
    siblings.add(weak_reference(owner, siblings.discard))
    return 0


cdef list children_of(Owner owner):
    """Oldest first. The children of None are the roots."""
    references = root_references if owner is None else owner.child_references or ()
    children = [reference() for reference in list(references)]
    return sorted([child for child in children if child is not None], key=operator.attrgetter("id"))


def root_domains():
    return children_of(None)


cdef object parse_limits(object limit, str what):
    """None, an int or a SizesByKind. A "limit" may also be a share of the container's memory."""
    if limit is None or (type(limit) is int and 0 <= limit <= MAX_BYTES):
        return limit
    if isinstance(limit, str) or not isinstance(limit, Mapping):
        return parse_one(limit, what)
    sizes = {KINDS[kind_index_of(name)]: size for name, size in limit.items() if size is not None}
    if parse_share(sizes.get("device")) is not None:
        raise ValueError(f"a share is one of the host's memory: give the {what} for device memory as a size")
    return SizesByKind({kind: parse_one(size, what) for kind, size in sizes.items()})


cdef object parse_one(object size, str what):
    return parse_limit(size) if what == "limit" else parse_size(size, what)


cdef Demand demand_of(object limit) except *:
    """What a reservation with this limit sets aside. One size could be spent on any kind."""
    cdef Demand demand
    cdef uint64_t size = limit if type(limit) is int else 0
    cdef int index
    for index in range(ACCOUNTS):
        demand.nbytes[index] = size
    if type(limit) is not int:
        for kind, size in limit.items():
            demand.nbytes[kind_index_of(kind)] = size
            demand.nbytes[<int>ALL] += size
    return demand


cdef int store_limit(Owner owner, object limit) except -1:
    """Takes what `parse_limits` gave."""
    cdef int index
    cdef uint64_t[ACCOUNTS] limits
    for index in range(ACCOUNTS):
        limits[index] = UINT64_MAX
    if type(limit) is int:
        limits[<int>ALL] = limit
    elif limit is not None:
        for kind, size in limit.items():
            limits[kind_index_of(kind)] = size
    with cython.critical_section(bookkeeping_lock):
        for index in range(ACCOUNTS):
            account_of(&owner.ledger, index).limit = limits[index]
        owner.limit_as_given = limit
    return 0


cdef Pool pool_for(Owner owner, Place place):
    pool = owner.pools_by_place.get(place)
    if pool is None:
        pool = owner.pools_by_place.setdefault(place, Pool(place.new_source(), place.kind, place.device))
    if place.index < QUICK_PLACES:
        owner.known_pools[place.index] = <PyObject*>pool
    return <Pool>pool


cdef void introduce_owner(Owner owner) noexcept:
    """Puts the domain in the trace, after its ancestors, the first time that it is needed there."""
    if owner.traced_in != recording.session:
        owner.traced_in = recording.session
        if owner.parent is not None:
            introduce_owner(owner.parent)
        record(
            DOMAIN, owner.id, owner.ledger.all.limit, 0 if owner.parent is None else owner.parent.id, owner.id, 0,
            owner.name
        )


cdef void trace_refusal(Owner owner, uint64_t allocation_id, uint64_t nbytes, str what) noexcept:
    if recording.session:
        what = f"{what} at {site_name(current_site())}"
        with cython.critical_section(bookkeeping_lock):
            if recording.session:
                introduce_owner(owner)
                record(REFUSAL, allocation_id, nbytes, 0, owner.id, 0, what)


cdef object snapshot(Owner owner):
    cdef Ledger ledger
    cdef int kind
    with cython.critical_section(bookkeeping_lock):
        ledger = owner.ledger
    by_kind = {pool.kind: 0 for pool in list(owner.pools_by_place.values())}
    for kind in range(KIND_COUNT):
        if ledger.kinds[kind].in_use:
            by_kind[KINDS[kind]] = ledger.kinds[kind].in_use
    return DomainStats(
        ledger.all.in_use, ledger.peak, owner.limit_as_given, ledger.live, ledger.total, ledger.reads, ledger.writes,
        ledger.refusals, SizesByKind(by_kind), ledger.all.set_aside, ledger.waiting, ledger.limit_refusals,
    )

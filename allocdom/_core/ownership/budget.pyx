"""The part of a domain that allocations need: its identity, limits and counters."""

import itertools
import weakref
from collections.abc import Mapping

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX

from allocdom._core.base.call_sites cimport current_site, site_name
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.trace_writer cimport DOMAIN, REFUSAL, record, recording
from allocdom._core.memory.places cimport kind_index_of
from allocdom._core.memory.pool cimport collect_pending

from allocdom._core.base.sizes import parse_size
from allocdom._core.base.stats import DomainStats, SizesByKind
from allocdom._core.memory.places import KINDS

# Every allocation visits all ancestors.
MAX_DEPTH = 256

cdef object owner_ids = itertools.count(1)
cdef set owner_references = set()


@cython.no_gc
cdef class Owner:
    pass


cdef int set_limit(Owner owner, object limit) except -1:
    cdef int kind
    owner.ledger.limit = UINT64_MAX
    for kind in range(KIND_COUNT):
        owner.ledger.kind_limit[kind] = UINT64_MAX
    if limit is None:
        return 0
    if isinstance(limit, (int, str)) or not isinstance(limit, Mapping):
        owner.limit = owner.ledger.limit = parse_size(limit, "limit")
        return 0
    sizes = {}
    for name, size in limit.items():
        kind = kind_index_of(name)
        if size is not None:
            sizes[KINDS[kind]] = owner.ledger.kind_limit[kind] = parse_size(size, "limit")
    owner.limit = SizesByKind(sizes)
    return 0


cdef int set_up_owner(Owner owner, object name, Owner parent, object limit, Place place) except -1:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a domain's name must be text, not {type(name).__name__}")
    set_limit(owner, limit)
    if parent is None:
        owner.pools_by_place, owner.findings = {}, []
    elif parent.depth >= MAX_DEPTH:
        raise ValueError(f"domains nest at most {MAX_DEPTH} deep")
    else:
        owner.parent = parent
        owner.ledger.parent = &parent.ledger
        owner.depth = parent.depth + 1
        owner.pools_by_place, owner.findings = parent.pools_by_place, parent.findings
    owner.id = next(owner_ids)
    owner.name = f"domain-{owner.id}" if name is None else str(name)
    pool_for(owner, place)
    owner.default_place = place
    owner_references.add(weakref.ref(owner, owner_references.discard))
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
            DOMAIN, owner.id, owner.ledger.limit, 0 if owner.parent is None else owner.parent.id, owner.id, 0,
            owner.name
        )


cdef void trace_refusal(Owner owner, uint64_t allocation_id, uint64_t nbytes, str what) noexcept:
    if recording.session:
        what = f"{what} at {site_name(current_site())}"
        with cython.critical_section(bookkeeping_lock):
            if recording.session:
                introduce_owner(owner)
                record(REFUSAL, allocation_id, nbytes, 0, owner.id, 0, what)


def all_owners():
    return [owner for owner in [reference() for reference in list(owner_references)] if owner is not None]


cdef object snapshot(Owner owner):
    cdef Ledger ledger
    cdef int kind
    collect_pending(False)
    with cython.critical_section(bookkeeping_lock):
        ledger = owner.ledger
    by_kind = {pool.kind: 0 for pool in list(owner.pools_by_place.values())}
    for kind in range(KIND_COUNT):
        if ledger.kind_in_use[kind]:
            by_kind[KINDS[kind]] = ledger.kind_in_use[kind]
    return DomainStats(
        ledger.in_use, ledger.peak, owner.limit, ledger.live, ledger.total,
        ledger.reads, ledger.writes, ledger.refusals, SizesByKind(by_kind),
    )

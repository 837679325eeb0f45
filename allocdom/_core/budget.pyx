"""The part of a domain that allocations need: its identity, limits and counters."""

import itertools
from collections.abc import Mapping

cimport cython
from libc.stdint cimport UINT64_MAX

from allocdom._core.places cimport kind_index_of
from allocdom._core.pool cimport pending_work_hooks
from allocdom._core.system cimport books

from allocdom._core.places import KINDS
from allocdom._core.sizes import format_size, parse_size
from allocdom._core.stats import DomainStats, SizesByKind
from allocdom.errors import OutOfMemoryError

# Every allocation visits all ancestors.
MAX_DEPTH = 256

cdef object owner_ids = itertools.count(1)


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
        owner.pools = {}
    elif parent.depth >= MAX_DEPTH:
        raise ValueError(f"domains nest at most {MAX_DEPTH} deep")
    else:
        owner.parent = parent
        owner.ledger.parent = &parent.ledger
        owner.depth = parent.depth + 1
        owner.pools = parent.pools
    owner.id = next(owner_ids)
    owner.name = f"domain-{owner.id}" if name is None else str(name)
    owner.default_pool = pool_for(owner, place)
    owner.default_place = place
    return 0


cdef Pool pool_for(Owner owner, Place place):
    pool = owner.pools.get(place)
    if pool is None:
        pool = owner.pools.setdefault(place, Pool(place.new_source(), place.kind, place.device))
    return <Pool>pool


cdef int charge_after_reclaiming(Owner owner, Place place, uint64_t nbytes) except -1:
    """Charges once finished work has given its blocks back, or raises."""
    cdef int kind = place.kind_index
    for hook in pending_work_hooks:
        hook(True)
    if try_charge(&owner.ledger, kind, nbytes):
        return 0
    cdef Owner refuser = owner
    while fits(&refuser.ledger, kind, nbytes):
        refuser = refuser.parent
    in_use, limit, scope = refuser.ledger.in_use, refuser.ledger.limit, ""
    if in_use + nbytes <= limit:
        in_use, limit = refuser.ledger.kind_in_use[kind], refuser.ledger.kind_limit[kind]
        scope = f" for {place.kind} memory"
    asker = "" if refuser is owner else f" to its descendant {owner.name!r}"
    raise OutOfMemoryError(
        f"domain {refuser.name!r} refused {format_size(nbytes)}{asker}: {format_size(in_use)} of its "
        f"{format_size(limit)} limit{scope} is in use. Drop or free() buffers, or raise the limit.",
        requested=nbytes, in_use=in_use, limit=limit, kind=place.kind, domain=refuser,
    )


cdef object out_of_system_memory(Owner owner, Place place, uint64_t nbytes):
    """Made while the request is still charged."""
    in_use = owner.ledger.in_use - nbytes
    return OutOfMemoryError(
        f"the system refused {format_size(nbytes)} of {place.kind} memory to domain {owner.name!r}, which has "
        f"{format_size(in_use)} in use. All cached memory was given back first.",
        requested=nbytes, in_use=in_use, limit=None, kind=place.kind, domain=owner,
    )


cdef object snapshot(Owner owner):
    cdef Ledger ledger
    cdef int kind
    for hook in pending_work_hooks:
        hook(False)
    with cython.critical_section(books):
        ledger = owner.ledger
    by_kind = {pool.kind: 0 for pool in list(owner.pools.values())}
    for kind in range(KIND_COUNT):
        if ledger.kind_in_use[kind]:
            by_kind[KINDS[kind]] = ledger.kind_in_use[kind]
    return DomainStats(
        ledger.in_use, ledger.peak, owner.limit, ledger.live, ledger.total,
        ledger.reads, ledger.writes, ledger.refusals, SizesByKind(by_kind),
    )

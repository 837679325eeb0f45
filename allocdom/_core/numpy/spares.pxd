from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.base.system cimport coarse_nanoseconds, likely, mark_unusable, unlikely
from allocdom._core.base.trace_writer cimport recording
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.budgets.ledger cimport confirm_charge, refund, try_charge
from allocdom._core.memory.pool cimport Pool, hand_out
from allocdom._core.numpy.address_table cimport AddressTable
from allocdom._core.ownership.allocation cimport NUMPY_OWNED, TICK_SHIFT, Allocation, is_observed, records


cdef enum:
    HOST = 0  # the index of the kind, and of its place
    SPARE_SIZES = 16  # 64 bytes apart
    LARGEST_SPARE = 64 * SPARE_SIZES
    MOST_SPARES = 64

cdef struct Spares:
    int room  # for this many more
    Allocation* by_size[SPARE_SIZES]  # lists, linked through `id`


# All of these run under `bookkeeping_lock`.
cdef void drop_spares(Spares* spares, AddressTable* table) noexcept


cdef inline bint keep_spare(Spares* spares, Allocation* allocation, PyObject* owner) noexcept:
    """Frees the allocation of an array that is going, unless it is large or is more than that array's."""
    cdef uint64_t nbytes = allocation.nbytes
    if unlikely(nbytes - 1 >= LARGEST_SPARE) or unlikely(spares.room == 0) or unlikely(allocation.domain != owner):
        return False
    if unlikely((allocation.flags ^ NUMPY_OWNED) | (allocation.views - 1) | recording.session):
        return False
    (<Pool>allocation.keeper).in_use -= nbytes
    mark_unusable(<size_t>allocation.address, nbytes)
    allocation.keeper = NULL
    allocation.id = <uint64_t>spares.by_size[(nbytes - 1) // 64]
    spares.by_size[(nbytes - 1) // 64] = allocation
    spares.room -= 1
    refund(&(<Owner>owner).ledger, HOST, nbytes)
    return True


cdef inline void* reuse_spare(Spares* spares, PyObject* owner, uint64_t nbytes) noexcept:
    """The address of a new allocation, or NULL."""
    cdef Allocation* allocation = spares.by_size[(nbytes - 1) // 64] if likely(nbytes - 1 < LARGEST_SPARE) else NULL
    if unlikely(allocation == NULL) or unlikely(is_observed(<Owner>owner)):
        return NULL
    if unlikely(not try_charge(&(<Owner>owner).ledger, HOST, nbytes)):
        return NULL
    confirm_charge(&(<Owner>owner).ledger)
    spares.by_size[(nbytes - 1) // 64] = <Allocation*>allocation.id
    spares.room += 1
    records.last_id += 1
    allocation.id, allocation.nbytes, allocation.site = records.last_id, nbytes, 0
    allocation.keeper = (<Owner>owner).known_pools[<int>HOST]
    (<Pool>allocation.keeper).hits += 1
    hand_out(<Pool>allocation.keeper, <uint64_t>allocation.address, nbytes)
    allocation.born = coarse_nanoseconds() >> TICK_SHIFT
    return allocation.address

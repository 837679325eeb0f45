from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uint32_t, uint64_t

from allocdom._core.base.interval_tree cimport Node
from allocdom._core.base.system cimport coarse_nanoseconds, likely, unlikely
from allocdom._core.base.trace_writer cimport recording
from allocdom._core.budgets.budget cimport Owner, known_pool
from allocdom._core.budgets.ledger cimport Demand, Ledger, confirm_charge, refund, try_charge
from allocdom._core.memory.decay cimport enter_pool, leave_pool
from allocdom._core.memory.places cimport Place, places
from allocdom._core.memory.pool cimport Pool, Slot, cached_slot, pool_give, take_cached


cdef extern from *:
    PyObject* list_item "PyList_GET_ITEM"(PyObject* items, Py_ssize_t index)

# The ways to hold an allocation. Each has its own band of keys in the allocation's tree of holds.
cdef enum Access:
    WAITING_TO_READ
    WAITING_TO_WRITE
    HOST_READ
    HOST_WRITE
    EXPORT_READ
    EXPORT_WRITE
    STREAM_READ
    STREAM_WRITE

cdef enum:
    BAND_SHIFT = 60
    CHUNK_BYTES = 64 << 10  # Records lie in chunks, each of which starts at a multiple of this.
    TICK_SHIFT = 22  # about 4 ms, so that 32 bits last 208 days

# Flags, beside those in places.pxd.
cdef enum:
    ADOPTED = 1
    PENDING = 4
    HAS_FAILED_WRITES = 8
    DEBUGGED = 32  # its accesses are watched
    FENCED = 64    # its keeper is a Fence
    NUMPY_OWNED = 128  # an ndarray owns it, so having no buffers does not mean that it was freed
    OVERLAPPING = 256  # adopted, and another adopted allocation has had some of the same bytes
    COLLECTABLE = 512  # adopted from an object that may refer back to its buffers: see view.pyx
    LENT = 1024  # exported to a library whose queued work our accesses must follow

cdef struct Allocation:
    PyObject* domain
    PyObject* keeper  # its Pool, or a Keeper; NULL once the memory has gone back
    char* address
    uint64_t nbytes
    uint64_t id
    Node* holds
    uint32_t views    # the record lives until the last of these has gone
    uint32_t buffers  # the views that users can use; free() makes it 0
    uint32_t leases
    uint32_t born  # in ticks of the coarse clock
    uint32_t site
    unsigned char place
    unsigned char kind
    unsigned short flags

cdef struct Records:
    size_t current_chunk  # its address
    Allocation* spare     # that chunk's unused records, linked through `address`
    uint64_t last_id
    bint injecting_faults


cdef class FaultInjector:
    cdef bint fails_next(self, Owner owner) noexcept


cdef class Keeper:
    cdef void retire(self, Allocation* allocation) noexcept


cdef class Fence(Keeper):
    cdef Pool pool
    cdef char* address


ctypedef Fence (*FenceMaker)(Owner, Pool, Place, uint64_t, uint64_t, bint)
ctypedef bint (*AllocationVisitor)(Allocation* allocation, void* context) noexcept

cdef Records records

# These run under `bookkeeping_lock`.
cdef Allocation* allocate_slowly(Owner owner, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed) except NULL
cdef Allocation* adopt_memory(Owner owner, Place place, char* address, uint64_t nbytes, Keeper keeper) except NULL
cdef Allocation* take_over(Allocation* pending, Owner owner, uint64_t nbytes) except? NULL
cdef void shed_cached_memory(Owner owner) noexcept
cdef void recycle_elsewhere(Allocation* entry) noexcept
cdef void settle(Allocation* allocation) noexcept
cdef void forget_failed_writes(Allocation* allocation) noexcept
cdef Allocation* find_allocation(AllocationVisitor accept, void* context) noexcept
cdef void record_allocation(Allocation* allocation) noexcept
cdef int charge_after_reclaiming(Owner owner, int kind, uint64_t nbytes) except -1
cdef list holdings_of(Owner owner, int account)

cdef double age_of(Allocation* allocation) noexcept
cdef void set_fault_injector(FaultInjector injector) noexcept
cdef void set_fence_maker(FenceMaker maker) noexcept


cdef inline Ledger* ledger_of(Allocation* allocation) noexcept:
    return &(<Owner>allocation.domain).ledger


cdef inline PyObject* borrowed_place(Allocation* allocation) noexcept:
    """Places are never dropped."""
    return list_item(<PyObject*>places, allocation.place)


cdef inline Place place_of(Allocation* allocation):
    return <Place>borrowed_place(allocation)


cdef inline bint is_observed(Owner owner) noexcept:
    return owner.debugging | recording.session | records.injecting_faults


cdef inline Allocation* fill_record(
    Owner owner, Place place, char* address, uint64_t nbytes, object keeper, int64_t now
) noexcept:
    """There must be a spare one."""
    cdef Allocation* entry = records.spare
    records.spare = <Allocation*>entry.address
    records.last_id += 1
    Py_INCREF(owner)
    Py_INCREF(keeper)
    entry[0] = Allocation(
        domain=<PyObject*>owner, keeper=<PyObject*>keeper, address=address, nbytes=nbytes, id=records.last_id,
        holds=NULL, views=0, buffers=0, leases=0, born=now >> TICK_SHIFT, site=0, place=place.index,
        kind=place.kind_index, flags=place.allocation_flags,
    )
    confirm_charge(&owner.ledger)
    return entry


cdef inline void recycle(Allocation* entry) noexcept:
    entry.domain = NULL
    if likely(<size_t>entry & -CHUNK_BYTES == records.current_chunk):
        entry.address = <char*>records.spare
        records.spare = entry
    else:
        recycle_elsewhere(entry)


cdef inline Allocation* allocate(
    Owner owner, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed
) except NULL:
    """Runs under `bookkeeping_lock`. With a cached block and nobody watching, nothing can fail after the charge."""
    cdef int64_t now = coarse_nanoseconds()
    cdef PyObject* pool = known_pool(owner, place)
    if unlikely(pool == NULL) or unlikely(records.spare == NULL) or unlikely(is_observed(owner)):
        return allocate_slowly(owner, place, nbytes, alignment, zeroed)
    enter_pool(&(<Pool>pool).watch)
    cdef Slot* slot = cached_slot(<Pool>pool, nbytes, alignment)
    cdef uint64_t address = 0
    if likely(slot != NULL) and likely(try_charge(&owner.ledger, place.kind_index, nbytes)):
        address = take_cached(<Pool>pool, slot, nbytes, zeroed)
    leave_pool(&(<Pool>pool).watch)
    if unlikely(address == 0):
        return allocate_slowly(owner, place, nbytes, alignment, zeroed)
    return fill_record(owner, place, <char*>address, nbytes, <object>pool, now)


cdef inline void give_back(Allocation* allocation) noexcept:
    cdef PyObject* keeper = allocation.keeper
    allocation.keeper = NULL
    if likely(not allocation.flags & (ADOPTED | FENCED)):
        refund(ledger_of(allocation), allocation.kind, allocation.nbytes)
        pool_give(<Pool>keeper, <uint64_t>allocation.address, allocation.nbytes)
    else:
        refund(ledger_of(allocation), allocation.kind, 0 if allocation.flags & ADOPTED else allocation.nbytes)
        (<Keeper>keeper).retire(allocation)
    Py_XDECREF(keeper)


cdef inline void drop_view(Allocation* allocation) noexcept:
    """Runs under `bookkeeping_lock`."""
    cdef PyObject* domain = allocation.domain
    if unlikely(<size_t>allocation.holds | allocation.flags & PENDING | recording.session != 0):
        settle(allocation)
    elif likely(allocation.keeper != NULL) and likely(allocation.buffers | allocation.leases == 0):
        give_back(allocation)
    allocation.views -= 1
    if likely(allocation.views == 0):
        if unlikely(allocation.flags & HAS_FAILED_WRITES):
            forget_failed_writes(allocation)
        recycle(allocation)
        Py_XDECREF(domain)

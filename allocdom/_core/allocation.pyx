"""Allocation records: who owns a block, and when it may go back."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport calloc

from allocdom._core.budget cimport (
    charge_after_reclaiming, confirm_charge, out_of_system_memory, pool_for, refund, try_charge,
)
from allocdom._core.pool cimport Pool, pool_give, pool_take
from allocdom._core.system cimport books
from allocdom._core.tree cimport first_from

from allocdom._core.damage import marks_by_allocation


cdef enum:
    CHUNK_RECORDS = 1024

# Records lie in chunks so that they can be listed without a link in each.
cdef struct Chunk:
    Allocation records[CHUNK_RECORDS]
    Chunk* next

cdef Chunk* chunks = NULL
cdef Allocation* spare_records = NULL  # linked through `address`
cdef uint64_t last_id = 0
cdef dict damage_marks = marks_by_allocation


cdef inline void recycle(Allocation* record) noexcept:
    global spare_records
    record.domain = NULL
    record.address = <char*>spare_records
    spare_records = record


cdef int add_chunk() except -1:
    global chunks
    cdef Chunk* chunk = <Chunk*>calloc(1, sizeof(Chunk))
    cdef int i
    if chunk == NULL:
        raise MemoryError("no memory is left for allocation records")
    chunk.next, chunks = chunks, chunk
    for i in reversed(range(CHUNK_RECORDS)):
        recycle(&chunk.records[i])
    return 0


cdef inline Allocation* new_record(
    Owner owner, Place place, char* address, uint64_t nbytes, object keeper
) except NULL:
    global spare_records, last_id
    if spare_records == NULL:
        add_chunk()
    cdef Allocation* record = spare_records
    spare_records = <Allocation*>record.address
    last_id += 1
    Py_INCREF(owner)
    Py_INCREF(keeper)
    record[0] = Allocation(
        domain=<PyObject*>owner, keeper=<PyObject*>keeper, address=address, nbytes=nbytes, id=last_id,
        holds=NULL, views=0, buffers=0, leases=0, place=place.index, kind=place.kind_index,
        flags=0 if place.host_maps else DEVICE_ONLY,
    )
    confirm_charge(&owner.ledger)
    return record


cdef Allocation* allocate(Owner owner, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed) except NULL:
    # Borrowed from the owner, which never drops a pool.
    cdef PyObject* pool = <PyObject*>owner.default_pool
    if place is not owner.default_place:
        other = pool_for(owner, place)
        pool = <PyObject*>other
    cdef Allocation* record = NULL
    cdef uint64_t address = 0
    if not try_charge(&owner.ledger, place.kind_index, nbytes):
        charge_after_reclaiming(owner, place, nbytes)
    try:
        address = pool_take(<Pool>pool, nbytes, alignment, zeroed)
        if address == 0:
            raise out_of_system_memory(owner, place, nbytes)
        record = new_record(owner, place, <char*>address, nbytes, <object>pool)
    finally:
        if record == NULL:
            refund(&owner.ledger, NULL, place.kind_index, nbytes)
            if address:
                pool_give(<Pool>pool, address, nbytes)
    return record


cdef Allocation* adopt_memory(Owner owner, Place place, char* address, uint64_t nbytes, object keeper) except NULL:
    cdef Allocation* record = new_record(owner, place, address, nbytes, keeper)
    try_charge(&owner.ledger, place.kind_index, 0)
    record.flags |= ADOPTED
    return record


cdef Allocation* take_over(Allocation* pending, Owner owner) except? NULL:
    """A new allocation with a pending one's block, or NULL if that would pass the owner's limit."""
    cdef Pool pool = <Pool>pending.keeper
    if spare_records == NULL:
        add_chunk()
    refund(ledger_of(pending), NULL, pending.kind, pending.nbytes)
    if not try_charge(&owner.ledger, pending.kind, pending.nbytes):
        try_charge(ledger_of(pending), pending.kind, pending.nbytes)
        return NULL
    pool.pending -= pending.nbytes
    pool.hits += 1
    pending.flags &= ~PENDING
    Py_XDECREF(pending.keeper)
    pending.keeper = NULL
    return new_record(owner, place_of(pending), pending.address, pending.nbytes, pool)


cdef void update_pending(Allocation* allocation) noexcept:
    cdef bint pending = first_from(allocation.holds, <uint64_t>STREAM_READ << BAND_SHIFT) != NULL
    if pending != (allocation.flags & PENDING != 0) and not allocation.flags & ADOPTED:
        allocation.flags ^= PENDING
        (<Pool>allocation.keeper).pending += allocation.nbytes if pending else -allocation.nbytes


cdef inline void give_back_if_unused(Allocation* allocation) noexcept:
    cdef PyObject* keeper = allocation.keeper
    if allocation.buffers or keeper == NULL:
        return
    if allocation.holds or allocation.flags & PENDING:
        update_pending(allocation)
    if allocation.holds or allocation.leases:
        return
    allocation.keeper = NULL
    refund(ledger_of(allocation), NULL, allocation.kind, 0 if allocation.flags & ADOPTED else allocation.nbytes)
    if not allocation.flags & ADOPTED:
        pool_give(<Pool>keeper, <uint64_t>allocation.address, allocation.nbytes)
    Py_XDECREF(keeper)


cdef void settle(Allocation* allocation) noexcept:
    """Gives the memory back if nothing can use it any more."""
    give_back_if_unused(allocation)


cdef void drop_view(Allocation* allocation) noexcept:
    cdef PyObject* domain = allocation.domain
    give_back_if_unused(allocation)
    allocation.views -= 1
    if allocation.views == 0:
        if allocation.flags & DAMAGED:
            damage_marks.pop(allocation.id, None)
        recycle(allocation)
        Py_XDECREF(domain)


cdef Allocation* find_allocation(AllocationVisitor accept, void* context) noexcept:
    """The first allocation that still has its memory and that `accept` takes."""
    cdef Chunk* chunk = chunks
    cdef int i
    while chunk:
        for i in range(CHUNK_RECORDS):
            if chunk.records[i].keeper and accept(&chunk.records[i], context):
                return &chunk.records[i]
        chunk = chunk.next
    return NULL


cdef bint count_one(Allocation* allocation, void* total) noexcept:
    (<Py_ssize_t*>total)[0] += 1
    return False


def count_live_allocations():
    """In the whole process, found by looking at every record."""
    cdef Py_ssize_t total = 0
    with cython.critical_section(books):
        find_allocation(count_one, &total)
    return total

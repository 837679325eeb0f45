"""Small allocations that NumPy has freed, kept whole for its next arrays.

NumPy's own allocator takes a few nanoseconds for these. A spare keeps its block, its record and its entry in the
address table, so reusing it costs little more than the charge. It counts as freed, and its block as cached.
"""

from cpython.ref cimport Py_XDECREF

from allocdom._core.memory.pool cimport pool_give
from allocdom._core.numpy.address_table cimport pop_entry
from allocdom._core.ownership.allocation cimport recycle


cdef void drop_spares(Spares* spares, AddressTable* table) noexcept:
    """Gives them to the pool, and keeps no more."""
    cdef bint has_any = spares.room != MOST_SPARES
    cdef Allocation* allocation
    cdef PyObject* owner
    cdef PyObject* pool
    cdef int index
    spares.room = 0
    for index in range(SPARE_SIZES if has_any else 0):
        while spares.by_size[index]:
            allocation = spares.by_size[index]
            spares.by_size[index] = <Allocation*>allocation.id
            owner, pool = allocation.domain, (<Owner>allocation.domain).known_pools[<int>HOST]
            pop_entry(table, allocation.address)
            (<Pool>pool).in_use += allocation.nbytes
            pool_give(<Pool>pool, <uint64_t>allocation.address, allocation.nbytes)
            recycle(allocation)
            Py_XDECREF(pool)
            Py_XDECREF(owner)

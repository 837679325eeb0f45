from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from allocdom._core.budget cimport Ledger, Owner
from allocdom._core.places cimport Place, places
from allocdom._core.pool cimport Pool
from allocdom._core.tree cimport Node


# The ways to hold an allocation. Each has its own band of keys in the allocation's tree of holds.
cdef enum Access:
    HOST_READ
    HOST_WRITE
    EXPORT_READ
    EXPORT_WRITE
    STREAM_READ
    STREAM_WRITE

cdef enum:
    BAND_SHIFT = 60

# Flags, beside those in places.pxd.
cdef enum:
    ADOPTED = 1
    PENDING = 4
    DAMAGED = 8
    DEBUGGED = 32  # its accesses are watched
    FENCED = 64    # its keeper is a Fence
    NUMPY_OWNED = 128  # an ndarray owns it, so having no buffers does not mean that it was freed

cdef struct Allocation:
    PyObject* domain
    PyObject* keeper  # the pool, or what keeps adopted memory alive; NULL once the memory has gone back
    char* address
    uint64_t nbytes
    uint64_t id
    Node* holds
    uint32_t views    # the record lives until the last of these has gone
    uint32_t buffers  # the views that users can use; free() makes it 0
    uint32_t leases
    uint32_t born  # in ticks of the coarse clock
    uint32_t site
    unsigned short place
    unsigned char kind
    unsigned char flags


cdef class Fence:
    cdef Pool pool
    cdef char* address

    cdef void retire(self, Allocation* allocation) noexcept


ctypedef Fence (*FenceMaker)(Owner, Pool, Place, uint64_t, uint64_t, bint)
ctypedef bint (*AllocationVisitor)(Allocation* allocation, void* context) noexcept

# These run under `books`.
cdef Allocation* allocate(Owner owner, Place place, uint64_t nbytes, uint64_t alignment, bint zeroed) except NULL
cdef Allocation* adopt_memory(Owner owner, Place place, char* address, uint64_t nbytes, object keeper) except NULL
cdef Allocation* take_over(Allocation* pending, Owner owner) except? NULL
cdef void settle(Allocation* allocation) noexcept
cdef void drop_view(Allocation* allocation) noexcept
cdef Allocation* find_allocation(AllocationVisitor accept, void* context) noexcept
cdef void record_allocation(Allocation* allocation) noexcept

cdef double age_of(Allocation* allocation) noexcept
cdef void set_fence_maker(FenceMaker maker) noexcept


cdef inline Ledger* ledger_of(Allocation* allocation) noexcept:
    return &(<Owner>allocation.domain).ledger


cdef inline Place place_of(Allocation* allocation):
    return <Place>places[allocation.place]

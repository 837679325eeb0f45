from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout
from allocdom._core.memory.source cimport Source


cdef enum:
    KIND_COUNT = 5

# The flags that allocations get from their place.
cdef enum:
    DEVICE_ONLY = 2
    SHARED = 16


cdef class Place:
    cdef readonly str kind
    cdef readonly object device   # what `device=` takes
    cdef readonly object backend  # None unless it is an accelerator's
    cdef int kind_index
    cdef int index  # into `places`
    cdef bint host_maps
    cdef object address_space  # the same for all places that one accelerator may reach; None for the host's kinds
    cdef int allocation_flags

    cdef Source new_source(self)
    cdef Place staging_place(self)
    cdef bint copy_now(
        self, Layout* target, int target_dtype, Place target_place, Layout* source, int source_dtype,
        Place source_place, list leases,
    ) except -1
    cdef int follow_consumers(self, uint64_t allocation_id, object holder) except -1


cdef list places
cdef Place host_place

cdef Place find_place(object kind, object device)
cdef Place choose_place(Place default, object kind, object device)
cdef int kind_index_of(object kind) except -1

cimport cython
cimport numpy as cnp

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.ledger cimport count_mapping
from allocdom._core.ownership.access cimport check_mappable, is_obstructed
from allocdom._core.ownership.address_index cimport Listing
from allocdom._core.ownership.allocation cimport HAS_FAILED_WRITES, HOST_READ, HOST_WRITE, Access, ledger_of, settle
from allocdom._core.ownership.holds cimport Hold, drop_hold, is_watched, take_hold
from allocdom._core.ownership.view cimport View, layout_of


@cython.final
@cython.no_gc
cdef class Lease:
    cdef View view
    cdef Hold hold
    cdef Listing listing


cdef Lease new_lease(View view)
cdef Lease new_export(View view, bint writing, object wait)
cdef cnp.ndarray leased_array(Lease lease, bint writable)
cdef int export_to(View view, Py_buffer* export, int flags) except -1
cdef bint secure_mapping(View view, Hold* hold, bint writing, double deadline) except -1


cdef inline bint map_for_host(
    View view, Hold* hold, bint writing, Access held_as, str holder, double deadline
) except -1:
    """Takes the hold, unless another process is still in the way at the deadline. Raises for any other obstacle."""
    cdef Layout layout = layout_of(view)
    check_mappable(view, writing, None, None)
    while is_obstructed(view, &layout, HOST_WRITE if writing else HOST_READ, None, None, deadline):
        pass
    take_hold(hold, view.allocation, &layout, held_as, holder)
    if (view.allocation.flags & HAS_FAILED_WRITES or is_watched(view.allocation)) and not secure_mapping(
        view, hold, writing, deadline
    ):
        return False
    count_mapping(ledger_of(view.allocation), not writing, writing)
    return True


cdef inline void end_lease(View view, Hold* hold) noexcept:
    with cython.critical_section(bookkeeping_lock):
        drop_hold(hold)
        view.allocation.leases -= 1
        if view.allocation.buffers == 0:
            settle(view.allocation)

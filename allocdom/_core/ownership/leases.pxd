cimport cython
cimport numpy as cnp

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.ownership.access cimport (
    check_mappable, check_no_failed_write, is_obstructed, note_overwritten, refuse_other_process,
)
from allocdom._core.ownership.address_index cimport Listing
from allocdom._core.ownership.allocation cimport HAS_FAILED_WRITES, HOST_READ, HOST_WRITE, Access, ledger_of, settle
from allocdom._core.ownership.budget cimport count_mapping
from allocdom._core.ownership.holds cimport Hold, drop_hold, is_watched, secure, take_hold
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


cdef inline int map_for_host(View view, Hold* hold, bint writing, Access held_as, str holder, object wait) except -1:
    cdef Layout layout = layout_of(view)
    cdef double deadline = deadline_of(wait)
    check_mappable(view, writing, None, None)
    while is_obstructed(view, &layout, HOST_WRITE if writing else HOST_READ, None, None, deadline):
        pass
    take_hold(hold, view.allocation, &layout, held_as, holder)
    if view.allocation.flags & HAS_FAILED_WRITES or is_watched(view.allocation):
        try:
            if secure(hold, 1, deadline) >= 0:
                refuse_other_process(view, None, None)
            note_overwritten(view, &layout) if writing else check_no_failed_write(view, &layout)
        except BaseException:
            drop_hold(hold)
            raise
    count_mapping(ledger_of(view.allocation), not writing, writing)
    return 0


cdef inline void end_lease(View view, Hold* hold) noexcept:
    with cython.critical_section(bookkeeping_lock):
        drop_hold(hold)
        view.allocation.leases -= 1
        if view.allocation.buffers == 0:
            settle(view.allocation)

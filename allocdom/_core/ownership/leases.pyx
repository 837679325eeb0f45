"""Leases: what keeps memory valid behind an ndarray or a memoryview that has no block."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES,
    PyBUF_WRITABLE,
)
from cpython.ref cimport Py_INCREF

from allocdom._core.array.dtypes cimport descr_of, dtype_table
from allocdom._core.array.layout cimport Layout, element_count, is_packed
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.ownership.access cimport check_no_failed_write, note_overwritten, refuse_other_process
from allocdom._core.ownership.address_index cimport list_export, unlist_range
from allocdom._core.ownership.allocation cimport EXPORT_READ, EXPORT_WRITE
from allocdom._core.ownership.holds cimport secure
from allocdom._core.ownership.view cimport (
    EXPORTED, READONLY, array_over, check_not_freed, describe, layout_of, uncounted_view,
)

cnp.import_array()

cdef str EXPORT = "an export"


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Lease:
    """Keeps an allocation's memory valid for as long as it lives."""

    def __dealloc__(self):
        if self.view is not None:
            with cython.critical_section(bookkeeping_lock):
                unlist_range(&self.listing)
                end_lease(self.view, &self.hold)


cdef Lease new_lease(View view):
    """The caller knows that the memory is still there."""
    cdef Lease lease = Lease.__new__(Lease)
    with cython.critical_section(bookkeeping_lock):
        view.allocation.leases += 1
    lease.view = view
    return lease


def lease_of(View buffer):
    """Keeps the buffer's memory, without keeping the buffer."""
    with cython.critical_section(bookkeeping_lock):
        check_not_freed(buffer, None)
        lease = new_lease(uncounted_view(buffer))
        list_export(&lease.listing, buffer.allocation)
    return lease


cdef bint secure_mapping(View view, Hold* hold, bint writing, double deadline) except -1:
    """The rest of `map_for_host`, for shared memory, debug domains and failed writes."""
    cdef bint is_secured = False
    try:
        if secure(hold, 1, deadline) < 0:
            note_overwritten(view, &hold.layout) if writing else check_no_failed_write(view, &hold.layout)
            is_secured = True
    finally:
        if not is_secured:
            drop_hold(hold)
    return is_secured


cdef Lease new_export(View view, bint writing, object wait):
    cdef double deadline = deadline_of(wait)
    cdef Lease lease = new_lease(view)
    with cython.critical_section(bookkeeping_lock):
        if not map_for_host(view, &lease.hold, writing, EXPORT_WRITE if writing else EXPORT_READ, EXPORT, deadline):
            refuse_other_process(view, None, None)
        list_export(&lease.listing, view.allocation)
    return lease


cdef cnp.ndarray leased_array(Lease lease, bint writable):
    cdef Layout layout = layout_of(lease.view)
    return array_over(&layout, lease.view.dtype_id, writable, lease)


cdef int check_request(View view, int flags) except -1:
    if dtype_table[view.dtype_id].format == NULL:
        raise BufferError(f"the buffer protocol has no format for {descr_of(view.dtype_id)}: use numpy.asarray")
    if flags & PyBUF_WRITABLE and view.flags & READONLY:
        raise BufferError(f"{describe(view, None)} is read-only")
    cdef Layout layout = layout_of(view)
    cdef bint c_order = is_packed(&layout, False), fortran = is_packed(&layout, True)
    if (
        (not c_order and (flags & PyBUF_STRIDES != PyBUF_STRIDES or flags & PyBUF_C_CONTIGUOUS == PyBUF_C_CONTIGUOUS))
        or (not fortran and flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS)
        or (not (c_order or fortran) and flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS)
    ):
        raise BufferError(f"{describe(view, None)} is not contiguous as the consumer needs: export a copy()")
    return 0


cdef int export_to(View view, Py_buffer* export, int flags) except -1:
    """The buffer protocol. `export.internal` gets a reference to the lease."""
    cdef Layout layout = layout_of(view)
    check_request(view, flags)
    lease = new_export(view, flags & PyBUF_WRITABLE, False)
    with cython.critical_section(bookkeeping_lock):
        # Some consumers release the export and go on using its pointer.
        view.allocation.leases += not view.flags & EXPORTED
        view.flags |= EXPORTED
    Py_INCREF(lease)
    export.internal = <void*>lease
    export.obj = view
    export.buf = view.data
    export.len = element_count(&layout) * view.item_bytes
    export.readonly = not flags & PyBUF_WRITABLE
    export.itemsize = view.item_bytes
    export.format = <char*>dtype_table[view.dtype_id].format if flags & PyBUF_FORMAT else NULL
    export.ndim = view.dimensions if flags & PyBUF_ND else 1
    export.shape = &view.dims[0] if flags & PyBUF_ND and view.dimensions else NULL
    export.strides = export.shape + view.dimensions if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
    export.suboffsets = NULL
    return 0

"""Lists what is live, and who holds it."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX

from allocdom._core.base.call_sites cimport site_name
from allocdom._core.base.interval_tree cimport Node, find_overlap
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.budget cimport Owner, descends_from
from allocdom._core.memory.pool cimport collect_pending
from allocdom._core.ownership.allocation cimport ADOPTED, Allocation, age_of, find_allocation, ledger_of, place_of
from allocdom._core.ownership.holds cimport Hold, describe_holder

from allocdom._core.base.stats import LiveAllocation


cdef struct Report:
    PyObject* owner
    PyObject* rows


cdef bint note_holder(Node* node, void* holders) noexcept:
    (<list>holders).append(describe_holder(<Hold*>node))
    return False


cdef str counted(size_t count, str noun):
    return f"{count} {noun}{'s' * (count != 1)}"


cdef bint note_allocation(Allocation* allocation, void* context) noexcept:
    cdef Report* report = <Report*>context
    if not descends_from(ledger_of(allocation), &(<Owner>report.owner).ledger):
        return False
    holders = [counted(allocation.buffers, "buffer")] if allocation.buffers else []
    if allocation.leases:
        holders.append(counted(allocation.leases, "array"))
    find_overlap(allocation.holds, 0, UINT64_MAX, note_holder, <void*>holders)
    place = place_of(allocation)
    (<list>report.rows).append([
        allocation.id, allocation.nbytes, place.kind, place.device, (<Owner>allocation.domain).name, age_of(allocation),
        holders, site_name(allocation.site), allocation.flags & ADOPTED != 0,
    ])
    return False


def live_allocations(Owner owner):
    collect_pending(False)
    found = []
    cdef Report report = Report(<PyObject*>owner, <PyObject*>found)
    with without_collection(), cython.critical_section(bookkeeping_lock):
        find_allocation(note_allocation, &report)
    found.sort()
    return [LiveAllocation(*row[:6], tuple(row[6]), *row[7:]) for row in found]


cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()


@cython.final
cdef class without_collection:
    """A collection could drop buffers, and so change the records that are being walked."""

    cdef bint was_enabled

    def __enter__(self):
        self.was_enabled = PyGC_Disable()

    def __exit__(self, error_type, error, stack, /):
        if self.was_enabled:
            PyGC_Enable()


cdef bint count_one(Allocation* allocation, void* total) noexcept:
    (<Py_ssize_t*>total)[0] += 1
    return False


def count_live_allocations():
    """In the whole process, found by looking at every record."""
    cdef Py_ssize_t total = 0
    with cython.critical_section(bookkeeping_lock):
        find_allocation(count_one, &total)
    return total

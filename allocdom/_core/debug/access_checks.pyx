"""What debug domains watch for in accesses: writes through read mappings, and arrays kept past their guard."""

import sys
import warnings
import weakref

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout, checksum, may_share
from allocdom._core.base.call_sites cimport current_site, site_name
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.ownership.access cimport refusal
from allocdom._core.ownership.allocation cimport (
    DEBUGGED, EXPORT_READ, EXPORT_WRITE, HOST_READ, HOST_WRITE, STREAM_READ, STREAM_WRITE,
)
from allocdom._core.ownership.holds cimport DebugHooks, Hold, access_of, find_hold, set_debug_hooks
from allocdom._core.ownership.view cimport View, layout_of_array

from allocdom._core.debug import liveness
from allocdom.errors import CorruptionError, CorruptionWarning, MappedError

cnp.import_array()


@cython.final
cdef class GuardArray:
    """An array that a guard yielded."""

    cdef object reference, binding
    cdef bint has_lost_its_variable
    cdef unsigned int site
    cdef uint64_t allocation_id

    cdef bint is_kept(self, object array, Py_ssize_t references) except -1:
        if self.has_lost_its_variable:
            return True
        if self.binding is None:  # One reference may be a variable that we could not find.
            return references > 1
        return references > liveness.harmless_references(self.binding, array)

    def forget(self, reference):
        for table, key in ((by_allocation, self.allocation_id), (by_binding, self.binding)):
            entries = table.get(key, set())
            entries.discard(self)
            if not entries:
                table.pop(key, None)


cdef dict by_allocation = {}, by_binding = {}


cdef bint skip_checksum(Hold* hold, void* unused) noexcept:
    hold.summed = False
    return False


cdef class AccessChecker(DebugHooks):
    cdef int watch(self, Hold* hold) except -1:
        cdef int access = access_of(hold)
        cdef bint debugged = hold.allocation.flags & DEBUGGED  # It may only overlap an allocation that is.
        hold.site = current_site() if debugged else 0
        if access in (HOST_WRITE, EXPORT_WRITE, STREAM_WRITE):
            find_hold(hold.allocation, &hold.layout, 1 << HOST_READ | 1 << EXPORT_READ, skip_checksum, NULL)
        elif debugged and access != STREAM_READ and not hold.allocation.flags & DEVICE_ONLY:
            # Host work ignores exports, so through a writable one the bytes may change by right.
            hold.summed = find_hold(hold.allocation, &hold.layout, 1 << EXPORT_WRITE, NULL, NULL) == NULL
            hold.checksum = checksum(&hold.layout)
        return 0

    cdef object verify(self, Hold* hold):
        hold.summed = False
        if checksum(&hold.layout) == hold.checksum:
            return None
        return CorruptionError(
            f"allocation {hold.allocation.id} (made at {site_name(hold.allocation.site)}) changed while "
            f"{<str>hold.holder} at {site_name(hold.site)} had it mapped for reading. PyTorch and SciPy ignore "
            "read-only flags: use write(), or give them a copy."
        )

    cdef void report(self, Owner owner, object error) noexcept:
        owner.findings.append(str(error))
        warnings.warn(str(error), CorruptionWarning)

    cdef int note_array(self, View view, object array) except -1:
        cdef GuardArray entry = GuardArray(), earlier
        entry.site, entry.allocation_id = current_site(), view.allocation.id
        entry.binding = liveness.binding_in(sys._getframe())
        entry.reference = weakref.ref(array, entry.forget)
        if entry.binding is not None:
            for earlier in by_binding.pop(entry.binding, ()):
                earlier.has_lost_its_variable = True
            by_binding[entry.binding] = {entry}
        by_allocation.setdefault(entry.allocation_id, set()).add(entry)
        return 0

    cdef int check_kept_arrays(self, View view, Layout* layout, object role, Owner acting) except -1:
        cdef GuardArray entry
        cdef Layout kept
        for entry in list(by_allocation.get(view.allocation.id, ())):
            array = entry.reference()
            if array is None:
                continue
            kept = layout_of_array(array)
            # One reference is ours.
            if may_share(&kept, layout) and entry.is_kept(array, _Py_REFCNT(<PyObject*>array) - 1):
                holder = f"an array kept past its guard at {site_name(entry.site)}"
                problem = f"would be overwritten under {holder}. Keep a copy instead, or drop the array first."
                array = None
                raise refusal(MappedError, view, role, acting, problem, {"holder": holder})
        return 0


set_debug_hooks(AccessChecker())

from allocdom._core.budgets.budget cimport Owner
from allocdom._core.budgets.ledger cimport Demand


cdef class Callback:
    cdef Owner owner
    cdef object function
    cdef list registry  # the one that it is in, or None once it is closed


cdef Callback add_meter(Owner owner, object function, int kind)
cdef Callback add_pressure_callback(Owner owner, object function)
cdef int close_callbacks(Owner owner) except -1
cdef int read_meters(Owner owner) except -1
cdef int reclaim(Owner owner, Demand demand, bint* is_met) except -1
cdef void note_peak(Owner owner) noexcept

from cpython.object cimport PyObject

from allocdom._core.base.waiting cimport Waiter
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.budgets.ledger cimport Demand, Ledger, Shortage


cdef class Admission(Waiter):
    cdef Owner child
    cdef Demand demand
    cdef Ledger* blocker  # the ledger in whose queue it waits, or NULL
    cdef bint is_admitted, knows_it_is_first, has_collected
    cdef double first_since

    cdef bint request(self, Owner domain, object size, object name) except -1
    cdef void queue_at(self, Ledger* ledger) noexcept
    cdef bint holds_part_of(self, Ledger* ledger) noexcept
    cdef int make_room(self) except -1
    cdef int refuse(self, Shortage shortage, str cause) except -1


cdef int open_reservation_count

cdef Owner current_reservation()
cdef int set_current_reservation(Owner reservation) except -1
cdef PyObject* find_reservation_in(Ledger* ledger) noexcept
cdef void end_reservation(Owner reservation) noexcept
cdef int change_limit(Owner owner, object limit) except -1


cdef inline PyObject* acting_for(PyObject* deepest) noexcept:
    """The reservation whose block this runs in, if it descends from the deepest operand's domain. Else that domain."""
    cdef PyObject* reservation = find_reservation_in(&(<Owner>deepest).ledger) if open_reservation_count else NULL
    return reservation if reservation else deepest

"""Who gets a reservation, and when. A request that has to wait queues at the ledger that holds it up."""

import contextvars
import gc

cimport cython
from cpython.contextvars cimport PyContextVar_Get, PyContextVar_Set
from cpython.ref cimport Py_XDECREF

from allocdom._core.base.system cimport bookkeeping_lock, precise_seconds
from allocdom._core.base.waiting cimport first_waiter
from allocdom._core.budgets.budget cimport demand_of, parse_limits, store_limit
from allocdom._core.budgets.ledger cimport (
    ACCOUNTS, ALL, account_of, claim_on_parent, demand_for, descends_from, find_lasting_shortage, find_shortage,
    serve_waiters, set_reserved,
)
from allocdom._core.budgets.limit_errors cimport limit_error
from allocdom._core.budgets.pressure cimport read_meters, reclaim
from allocdom._core.memory.pool cimport collect_pending
from allocdom._core.ownership.allocation cimport holdings_of, shed_cached_memory

# With no reservation left to finish, a wait this long may be for arrays that only garbage cycles keep.
cdef double STALL_SECONDS = 0.25

cdef str NO_WAIT = " Pass wait=True to wait for room."
cdef str TIMED_OUT = " The wait for room timed out."
cdef str EVERY_KIND = " One size counts against each kind's limit, so reserve by kind, as in {'host': '1GiB'}."
cdef str ONLY_ITSELF = " It could only wait for the reservation that it is in: free arrays there, or reserve more."
cdef str WOULD_DEADLOCK = " Waiting while holding another reservation there could deadlock: take one for both."

# The innermost reservation whose block the code runs in. Tasks inherit it, so it may have ended since.
cdef object innermost = contextvars.ContextVar("allocdom reservation", default=None)


cdef Owner current_reservation():
    cdef PyObject* value = NULL
    PyContextVar_Get(innermost, NULL, &value)
    cdef Owner reservation = <Owner>value
    Py_XDECREF(value)
    return reservation


cdef int set_current_reservation(Owner reservation) except -1:
    PyContextVar_Set(innermost, reservation)
    return 0


cdef PyObject* find_reservation_in(Ledger* ledger) noexcept:
    """The innermost open one that this code runs in and that descends from the ledger, or NULL. Borrowed."""
    cdef Owner reservation = current_reservation()
    while reservation is not None:
        if reservation.ledger.is_reservation and descends_from(&reservation.ledger, ledger):
            return <PyObject*>reservation
        reservation = reservation.enclosing
    return NULL


cdef void count_reservation(Ledger* ledger, int count) noexcept:
    global open_reservation_count
    open_reservation_count += count
    ledger.is_reservation = count > 0
    while ledger.parent:
        ledger = ledger.parent
        ledger.open_reservations += count


cdef void count_waiter(Ledger* ledger, int count) noexcept:
    while ledger:
        ledger.waiting += count
        ledger = ledger.parent


cdef void end_reservation(Owner reservation) noexcept:
    """The unused part returns. What still lives stays charged."""
    with cython.critical_section(bookkeeping_lock):
        if reservation.ledger.is_reservation:
            count_reservation(&reservation.ledger, -1)
            set_reserved(&reservation.ledger, demand_for(0, 0))
            serve_waiters(&reservation.ledger)


cdef class Admission(Waiter):
    cdef bint request(self, Owner domain, object size, object name) except -1:
        """Makes the child, and returns whether it is admitted at once. If not, `attempt` goes on from there."""
        cdef Owner parent = <Owner>acting_for(<PyObject*>domain), enclosing = current_reservation()
        while enclosing is not None and not enclosing.ledger.is_reservation:
            enclosing = enclosing.enclosing
        self.child = parent.new_child(name)
        self.child.enclosing = enclosing
        store_limit(self.child, size)
        self.demand = demand_of(size)
        self.is_admitted = self.has_collected = False
        read_meters(parent)
        with cython.critical_section(bookkeeping_lock):
            if parent.meters:
                shed_cached_memory(parent)
            self.take_ticket()
            if enclosing is not None and self.holds_part_of(NULL):
                self.ticket = 0  # Those ahead may be waiting for what it holds.
            if find_shortage(&parent.ledger, self.demand, self.ticket).ledger == NULL:
                self.reconsider()
        return self.is_admitted

    cdef bint holds_part_of(self, Ledger* ledger) noexcept:
        """Whether it is inside a reservation that it does not draw on, and that counts in the ledger (or its tree)."""
        cdef Owner held = self.child.enclosing
        while held is not None:
            if held.ledger.is_reservation and not descends_from(&self.child.ledger, &held.ledger):
                if descends_from(&held.ledger, ledger) if ledger else held.meters is self.child.meters:
                    return True
            held = held.enclosing
        return False

    cdef void queue_at(self, Ledger* ledger) noexcept:
        if ledger != self.blocker:
            count_waiter(self.child.ledger.parent, (ledger != NULL) - (self.blocker != NULL))
            self.move_to(&ledger.waiters if ledger else NULL)
            self.blocker, self.knows_it_is_first = ledger, False

    cdef void reconsider(self) noexcept:
        cdef bint was_waiting = self.blocker != NULL
        self.queue_at(find_shortage(self.child.ledger.parent, self.demand, self.ticket).ledger)
        if self.blocker == NULL:
            self.is_admitted = True
            count_reservation(&self.child.ledger, 1)
            set_reserved(&self.child.ledger, self.demand)
        elif first_waiter(self.blocker.waiters) is not self:
            self.knows_it_is_first = False
            return
        elif self.knows_it_is_first:
            return
        else:  # It is for the first to make room, and to see whether it can ever be served.
            self.knows_it_is_first, self.first_since = True, precise_seconds()
        if was_waiting:
            self.wake()

    cdef double attempt(self) except -1:
        cdef Ledger* parent = self.child.ledger.parent
        cdef Shortage shortage
        with cython.critical_section(bookkeeping_lock):
            if self.is_admitted:
                return 0
            shortage = find_lasting_shortage(parent, self.demand)
            if shortage.ledger:
                is_other_kind = shortage.account not in (ALL, self.child.default_place.kind_index)
                self.refuse(shortage, EVERY_KIND if is_other_kind and type(self.child.limit_as_given) is int else "")
            if self.blocker == NULL:
                self.reconsider()
        if not self.is_admitted:
            self.make_room()
        with cython.critical_section(bookkeeping_lock):
            serve_waiters(parent)
            if not self.is_admitted:
                self.reconsider()
            if self.is_admitted:
                return 0
            shortage = find_shortage(parent, self.demand, self.ticket)
            if self.blocker.is_reservation and not self.blocker.open_reservations and self.knows_it_is_first:
                self.refuse(shortage, ONLY_ITSELF)
            if self.holds_part_of(self.blocker):
                self.refuse(shortage, WOULD_DEADLOCK)
            if precise_seconds() >= self.deadline:
                self.refuse(shortage, TIMED_OUT if self.deadline else NO_WAIT)
            return self.next_sleep()

    cdef int make_room(self) except -1:
        """The pressure callbacks are asked each time, since a cache may have gained entries that it can drop."""
        cdef Owner parent = self.child.parent
        cdef bint is_stalled
        collect_pending(False)
        reclaim(parent, self.demand, &self.is_admitted)
        with cython.critical_section(bookkeeping_lock):
            is_stalled = self.blocker != NULL and self.knows_it_is_first and not self.blocker.open_reservations
        if is_stalled and not self.has_collected and precise_seconds() > self.first_since + STALL_SECONDS:
            self.has_collected = True
            gc.collect()
        return 0

    cdef int refuse(self, Shortage shortage, str cause) except -1:
        self.give_up()
        # A busy service may refuse often, and listing the holders takes a look at every allocation.
        cdef Owner refuser = <Owner>shortage.ledger.owner
        holdings = [] if refuser.ledger.open_reservations else holdings_of(refuser, shortage.account)
        raise limit_error(self.child.parent, shortage, self.demand, None, holdings, cause)

    cdef void give_up(self) noexcept:
        with cython.critical_section(bookkeeping_lock):
            self.queue_at(NULL)
            end_reservation(self.child)
            serve_waiters(self.child.ledger.parent)


cdef int change_limit(Owner owner, object limit) except -1:
    """An open reservation changes its size. It does not wait for more."""
    cdef Demand size, growth
    cdef Shortage shortage
    cdef int index
    limit = parse_limits(limit, "limit")
    with cython.critical_section(bookkeeping_lock):
        if owner.ledger.is_reservation:
            if limit is None:
                raise ValueError("a reservation needs a size, so its limit cannot be None")
            size = growth = demand_of(limit)
            for index in range(ACCOUNTS):
                growth.nbytes[index] -= min(size.nbytes[index], claim_on_parent(account_of(&owner.ledger, index)))
            reclaim(owner.parent, growth, NULL)
            shortage = find_shortage(owner.ledger.parent, growth, 0)
            if shortage.ledger:
                raise limit_error(owner.parent, shortage, growth, None, [], " An open reservation never waits to grow.")
        store_limit(owner, limit)
        if owner.ledger.is_reservation:
            set_reserved(&owner.ledger, size)
        shed_cached_memory(owner)
        serve_waiters(&owner.ledger)
    return 0

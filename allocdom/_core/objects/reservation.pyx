"""What a request holds of a budget: its reservation, the functions that are bound to it, and its charges."""

import functools
import os
import sys

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.base.system cimport bookkeeping_lock, current_thread, pthread_t
from allocdom._core.base.waiting cimport deadline_of, wait_in_thread
from allocdom._core.budgets.budget cimport enlist, parse_limits
from allocdom._core.budgets.ledger cimport add_use, count_live, descends_from, find_shortage, serve_waiters, try_charge
from allocdom._core.budgets.pressure cimport close_callbacks, note_peak
from allocdom._core.numpy.allocator cimport Handler, enter_handler, leave_handler, raise_refusal_behind
from allocdom._core.ownership.admission cimport Admission, current_reservation, end_reservation, set_current_reservation
from allocdom._core.ownership.allocation cimport charge_after_reclaiming, shed_cached_memory

from allocdom._core.base.loading import load
from allocdom._core.base.sizes import parse_size
from allocdom._core.objects.binding import bind_in_block

cdef str STOPS_EVENT_LOOP = " Waiting would stop the event loop, whose other tasks came first: use `async with`."

cdef PyObject* newest = NULL  # the start of a list of the reservations that are open or waiting; borrowed


@cython.final
cdef class Reservation(Admission):
    """A `with` or `async with` block that yields a child domain whose whole limit is set aside for it."""

    cdef Owner domain
    cdef object size, name, wait
    cdef Handler handler
    cdef pthread_t thread  # the one that entered it, or 0 while it is not in the list
    cdef PyObject* older
    cdef PyObject* newer
    cdef bint stops_event_loop

    def __enter__(self):
        self.begin()
        try:
            if not self.request(self.domain, self.size, self.name):
                self.stops_event_loop = "asyncio" in sys.modules and load("allocdom._core.base.doorbell").running_loop()
                wait_in_thread(self)
            return self.enter()
        except BaseException:
            self.leave(None)
            raise

    async def __aenter__(self):
        self.begin()
        try:
            if not self.request(self.domain, self.size, self.name):
                await load("allocdom._core.base.doorbell").wait_in_task(self)
            return self.enter()
        except BaseException:
            self.leave(None)
            raise

    def __exit__(self, error_type, error, trace, /):
        self.leave(error)

    async def __aexit__(self, error_type, error, trace, /):
        self.leave(error)

    def __del__(self):
        # Ctrl-C can land between `__enter__` and the block.
        self.leave(None)

    cdef int begin(self) except -1:
        global newest
        self.deadline = deadline_of(self.wait)
        with cython.critical_section(bookkeeping_lock):
            if self.domain is None or self.thread:
                raise RuntimeError("this reservation is already open: call reservation() for each block")
            self.thread, self.older, self.newer, self.stops_event_loop = current_thread(), newest, NULL, False
            if newest:
                (<Reservation>newest).newer = <PyObject*>self
            newest = <PyObject*>self
        return 0

    cdef void unlist(self) noexcept:
        global newest
        with cython.critical_section(bookkeeping_lock):
            if self.thread:
                if self.older:
                    (<Reservation>self.older).newer = self.newer
                if self.newer:
                    (<Reservation>self.newer).older = self.older
                else:
                    newest = self.older
                self.thread = 0

    cdef double attempt(self) except -1:
        cdef double seconds = Admission.attempt(self)
        with cython.critical_section(bookkeeping_lock):
            if self.stops_event_loop and self.blocker != NULL and self.is_behind_own_thread():
                self.refuse(find_shortage(self.child.ledger.parent, self.demand, self.ticket), STOPS_EVENT_LOOP)
        return seconds

    cdef bint is_behind_own_thread(self) noexcept:
        """Whether another task of this thread holds part of the limit that it waits for, or waits there too."""
        cdef Reservation other
        cdef PyObject* entry = self.older
        while entry:
            other, entry = <Reservation>entry, (<Reservation>entry).older
            if other.thread == self.thread and (
                other.blocker == self.blocker
                or other.is_admitted and descends_from(other.child.ledger.parent, self.blocker)
            ):
                return True
        return False

    cdef Owner enter(self):
        enlist(self.child)
        set_current_reservation(self.child)
        self.handler = enter_handler(self.child)
        return self.child

    cdef int leave(self, object error) except -1:
        cdef Owner child = self.child
        cdef Handler handler = self.handler
        self.unlist()
        if child is None:
            return 0
        self.give_up()
        self.child = self.handler = None
        self.is_admitted = False
        close_callbacks(child)
        if current_reservation() is child:
            set_current_reservation(child.enclosing)
        if handler is not None:
            leave_handler(handler)
            handler.owner = None  # A task that outlives the block goes back to the allocator that was there before.
            raise_refusal_behind(error, handler)
        return 0


def leave_reservations_behind():
    """In a forked child, nobody is left to end the reservations of other threads and tasks, or to use their turns."""
    cdef Reservation reservation
    cdef Owner held = current_reservation()
    cdef PyObject* entry = newest
    own, others = {None}, []
    while held is not None:
        own.add(held)
        held = held.enclosing
    while entry:
        reservation, entry = <Reservation>entry, (<Reservation>entry).older
        if reservation.child not in own:
            reservation.queue_at(NULL)
            others.append(reservation)
    for reservation in others:  # only now that no waiter is left to take the room
        reservation.unlist()
        end_reservation(reservation.child)


os.register_at_fork(after_in_child=leave_reservations_behind)


cdef object new_reservation(Owner domain, object size, object name, object wait):
    if size is None:
        raise TypeError("a reservation needs a size, such as '100MiB'")
    cdef Reservation reservation = Reservation.__new__(Reservation)
    reservation.size = parse_limits(size, "size")
    reservation.domain, reservation.name, reservation.wait = domain, name, wait
    return reservation


@cython.final
cdef class BoundCall:
    """A `with` block around one call of a bound function."""

    cdef Owner domain, earlier_reservation
    cdef Handler handler

    def __cinit__(self, Owner domain not None):
        self.domain = domain

    def __enter__(self):
        cdef Owner reservation = self.domain
        while reservation is not None and not reservation.ledger.is_reservation:
            reservation = reservation.parent
        self.earlier_reservation = current_reservation()
        if reservation is not None:
            set_current_reservation(reservation)
        self.handler = enter_handler(self.domain)

    def __exit__(self, error_type, error, trace, /):
        leave_handler(self.handler)
        self.handler.owner = None
        set_current_reservation(self.earlier_reservation)
        raise_refusal_behind(error, self.handler)


cdef object bind_function(Owner domain, object function):
    if not callable(function):
        raise TypeError(f"fn must be callable, not {type(function).__name__}")
    return bind_in_block(function, functools.partial(BoundCall, domain))


@cython.final
@cython.no_gc
cdef class Charge:
    """Memory that is held elsewhere and counts against a domain, until this handle is closed or dropped."""

    cdef Owner domain  # None once it is closed
    cdef int kind
    cdef readonly uint64_t nbytes

    def __dealloc__(self):
        end_charge(self)

    def close(self):
        """Takes the bytes out of the budget. A second `close()` does nothing."""
        end_charge(self)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, trace, /):
        end_charge(self)


cdef void end_charge(Charge charge) noexcept:
    with cython.critical_section(bookkeeping_lock):
        domain, charge.domain = charge.domain, None
        if domain is not None:
            add_use(&domain.ledger, charge.kind, -charge.nbytes)
            serve_waiters(&domain.ledger)


cdef object new_charge(Owner domain, object nbytes, int kind):
    cdef Charge charge = Charge.__new__(Charge)
    charge.kind, charge.nbytes = kind, parse_size(nbytes, "nbytes")
    with cython.critical_section(bookkeeping_lock):
        if not try_charge(&domain.ledger, charge.kind, charge.nbytes):
            charge_after_reclaiming(domain, charge.kind, charge.nbytes)
        count_live(&domain.ledger, -1)  # It is no allocation.
        note_peak(domain)
        charge.domain = domain
        shed_cached_memory(domain)
    return charge

"""What a request holds of a budget: its reservation, the functions that are bound to it, and its charges."""

import functools

cimport cython
from libc.stdint cimport uint64_t

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.waiting cimport deadline_of, wait_in_thread
from allocdom._core.budgets.budget cimport enlist, parse_limits
from allocdom._core.budgets.ledger cimport add_use, count_live, serve_waiters, try_charge
from allocdom._core.budgets.pressure cimport close_callbacks, note_peak
from allocdom._core.numpy.allocator cimport Handler, enter_handler, leave_handler, raise_refusal_behind
from allocdom._core.ownership.admission cimport Admission, current_reservation, set_current_reservation
from allocdom._core.ownership.allocation cimport charge_after_reclaiming, shed_cached_memory

from allocdom._core.base.loading import load
from allocdom._core.base.sizes import parse_size
from allocdom._core.objects.binding import bind_in_block


@cython.final
cdef class Reservation(Admission):
    """A `with` or `async with` block that yields a child domain whose whole limit is set aside for it."""

    cdef Owner domain
    cdef object size, name, wait
    cdef Handler handler

    def __enter__(self):
        self.begin()
        try:
            if not self.request(self.domain, self.size, self.name):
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
        if self.domain is None or self.child is not None:
            raise RuntimeError("this reservation is already open: call reservation() for each block")
        self.deadline = deadline_of(self.wait)
        return 0

    cdef Owner enter(self):
        enlist(self.child)
        set_current_reservation(self.child)
        self.handler = enter_handler(self.child)
        return self.child

    cdef int leave(self, object error) except -1:
        cdef Owner child = self.child
        cdef Handler handler = self.handler
        if child is None:
            return 0
        self.give_up()
        self.child = self.handler = None
        close_callbacks(child)
        if current_reservation() is child:
            set_current_reservation(child.enclosing)
        if handler is not None:
            leave_handler(handler)
            handler.owner = None  # A task that outlives the block goes back to the allocator that was there before.
            raise_refusal_behind(error, handler)
        return 0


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

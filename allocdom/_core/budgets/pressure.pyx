"""The program's part in a budget: meters for memory that is held elsewhere, and callbacks that free some."""

import operator
import threading

cimport cython
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport int64_t, uint64_t

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.ledger cimport Ledger, Shortage, add_use, descends_from, find_shortage, serve_waiters

from allocdom._core.base.sizes import MAX_BYTES


class Running(threading.local):
    """A callback that allocates, or asks for statistics, must not set off callbacks again."""

    callback = False


cdef object running = Running()


cdef class Callback:
    """A function that a domain calls until `close()`, or until the end of a `with` block on this handle."""

    def close(self):
        """Stops the calls. A second `close()` does nothing."""
        with cython.critical_section(bookkeeping_lock):
            registry, self.registry = self.registry, None
            if registry is not None:
                registry.remove(self)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, trace, /):
        self.close()


@cython.final
cdef class Meter(Callback):
    cdef int kind
    cdef int64_t reading

    def close(self):
        """Stops the calls, and takes the last reading out of the budget."""
        Callback.close(self)
        with cython.critical_section(bookkeeping_lock):
            self.enter_reading(0)

    cdef void enter_reading(self, int64_t reading) noexcept:
        """The memory is there already, so it counts even past a limit."""
        add_use(&self.owner.ledger, self.kind, reading - self.reading)
        self.reading = reading
        note_peak(self.owner)
        serve_waiters(&self.owner.ledger)

    cdef int read(self) except -1:
        value = self.function()
        if not hasattr(value, "__index__"):
            raise TypeError(f"the meter {self.function!r} must give an int of bytes, not {type(value).__name__}")
        cdef int64_t reading = min(max(operator.index(value), 0), MAX_BYTES)
        with cython.critical_section(bookkeeping_lock):
            if self.registry is not None and reading != self.reading:
                self.enter_reading(reading)
        return 0


cdef void note_peak(Owner owner) noexcept:
    cdef Ledger* ledger = &owner.ledger
    while ledger:
        ledger.peak = max(ledger.peak, ledger.all.in_use)
        ledger = ledger.parent


cdef Callback register(Callback callback, Owner owner, object function, list registry):
    if not callable(function):
        raise TypeError(f"fn must be callable, not {type(function).__name__}")
    callback.owner, callback.function, callback.registry = owner, function, registry
    registry.append(callback)
    return callback


cdef Callback add_meter(Owner owner, object function, int kind):
    cdef Meter meter = Meter.__new__(Meter)
    meter.kind = kind
    register(meter, owner, function, owner.meters)
    try:
        meter.read()
    except BaseException:
        meter.close()
        raise
    return meter


cdef Callback add_pressure_callback(Owner owner, object function):
    return register(Callback.__new__(Callback), owner, function, owner.pressure_callbacks)


cdef int close_callbacks(Owner owner) except -1:
    """The owner's and its descendants'."""
    cdef Callback callback
    if owner.meters or owner.pressure_callbacks:
        for callback in owner.meters + owner.pressure_callbacks:
            if descends_from(&callback.owner.ledger, &owner.ledger):
                callback.close()
    return 0


cdef int read_meters(Owner owner) except -1:
    """All of the tree's."""
    if not owner.meters or running.callback:
        return 0
    try:
        running.callback = True
        for meter in list(owner.meters):
            (<Meter>meter).read()
    finally:
        running.callback = False
    return 0


cdef bint can_relieve(Callback callback, Ledger* lacking) noexcept:
    """What is freed inside another reservation stays set aside for that one."""
    cdef Ledger* ledger = &callback.owner.ledger
    while ledger and ledger != lacking and not ledger.is_reservation:
        ledger = ledger.parent
    return ledger == lacking and callback.registry is not None


cdef void call_or_report(Callback callback, uint64_t nbytes, list interrupts) noexcept:
    """A cache's error is not the fault of whoever allocates, so it goes to `sys.unraisablehook`."""
    try:
        callback.function(nbytes)
    except (KeyboardInterrupt, SystemExit) as interrupt:
        interrupts.append(interrupt)


cdef Callback next_to_ask(list unasked, Ledger* lacking):
    for callback in unasked:
        if can_relieve(callback, lacking):
            unasked.remove(callback)
            return callback
    return None


cdef int reclaim(Owner owner, Demand demand, bint* is_met) except -1:
    """Asks the callbacks for what is missing, oldest first, until the demand fits.

    One that frees only a part is asked again. A waiter is served as soon as there is room, and `is_met` then tells so.
    Others pass NULL.
    """
    cdef Shortage shortage
    cdef Callback callback = None
    cdef uint64_t missing = 0
    cdef list unasked = list(owner.pressure_callbacks), interrupts = []
    if PyErr_Occurred():  # NumPy may allocate while an error is on its way, and no Python code can run then.
        return 0
    while not running.callback:
        read_meters(owner)
        with cython.critical_section(bookkeeping_lock):
            shortage = find_shortage(&owner.ledger, demand, 0)
        if shortage.ledger == NULL or (is_met and is_met[0]):
            break
        if shortage.missing < missing:
            unasked.insert(0, callback)
        callback, missing = next_to_ask(unasked, shortage.ledger), shortage.missing
        if callback is None:
            break
        running.callback = True
        call_or_report(callback, missing, interrupts)
        running.callback = False
        if interrupts:
            raise interrupts.pop()
    return 0

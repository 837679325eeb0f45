"""Waiting: in a queue, for an access or a reservation, and for the end of stream work."""

import threading

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from allocdom._core.base.interval_tree cimport insert, remove
from allocdom._core.base.system cimport (
    atomic_add, atomic_get, atomic_set, bookkeeping_lock, call_in_forked_child, current_thread, precise_seconds,
    sleep_while_equal, wake_sleepers, write_fully,
)

# Some changes wake nobody: a signal that lands on another thread, or memory that another library frees.
cdef double POLL_SECONDS = 0.05
cdef double LONGEST_SLEEP = 5
cdef pthread_t main_thread = threading.main_thread().ident


cdef void note_fork() noexcept nogil:
    global main_thread
    waiting.forks += 1
    waiting.sleepers = 0
    waiting.survivor = main_thread = current_thread()


call_in_forked_child(note_fork)


cdef int sleep_on(int* word, int value, double seconds) except -1:
    """Only the main thread handles signals, so the others need not wake up to look for one."""
    seconds = min(seconds, POLL_SECONDS if current_thread() == main_thread else LONGEST_SLEEP)
    with nogil:
        sleep_while_equal(word, value, seconds)
    return PyErr_CheckSignals()


cdef class Waiter:
    """A thread or an asyncio task that waits its turn. A queue is a tree of them, ordered by their tickets.

    Whoever frees something may be a destructor, so waking a waiter runs no Python code.
    """

    cdef double attempt(self) except -1:
        """Returns 0 once it is served, or else how long to sleep. Raises if it is refused."""
        raise NotImplementedError

    cdef void give_up(self) noexcept:
        """Leaves nothing behind after a refusal, a cancellation or an interrupt."""

    cdef void reconsider(self) noexcept:
        """Tells the first waiter of a queue that something has been freed."""

    cdef void take_ticket(self) noexcept:
        waiting.last_ticket += 1
        self.ticket = waiting.last_ticket

    cdef void move_to(self, Node** queue) noexcept:
        """With NULL, it only leaves its queue."""
        if self.queue:
            remove(self.queue, &self.entry.node)
        else:
            self.forks = waiting.forks
        self.queue, self.entry.waiter = queue, <PyObject*>self
        if queue:
            insert(queue, &self.entry.node, self.ticket, self.ticket + 1)

    cdef void wake(self) noexcept:
        if self.is_woken or self.forks != waiting.forks:
            return
        atomic_set(&self.is_woken, True)
        if self.rung is None:
            wake_sleepers(&self.is_woken)
        else:
            self.rung.append(<size_t><void*>self)
            if len(self.rung) == 1:
                write_fully(self.doorbell, <const char*>b"!", 1)

    cdef double next_sleep(self) noexcept:
        """Ends an attempt that leaves it in its queue. Only the first of a queue looks again unasked."""
        cdef double left = max(self.deadline - precise_seconds(), 1e-6)
        atomic_set(&self.is_woken, False)
        return min(left, POLL_SECONDS) if first_waiter(self.queue[0]) is self else left

    def _listen(self, int doorbell, list rung):
        """From now on, waking it rings this doorbell. Returns whether it has been woken already."""
        with cython.critical_section(bookkeeping_lock):
            self.doorbell, self.rung = doorbell, rung
            return self.is_woken != 0

    def _attempt(self):
        return self.attempt()

    def _give_up(self):
        self.give_up()


cdef int wait_in_thread(Waiter waiter) except -1:
    """doorbell.py has the same for tasks."""
    cdef double seconds
    try:
        while seconds := waiter.attempt():
            sleep_on(&waiter.is_woken, False, seconds)
    except BaseException:
        waiter.give_up()
        raise
    return 0


cdef class Event:
    """The end of some stream work. Its holds are gone once it has finished."""

    cdef bint poll(self) except -1:
        return self.finished

    cdef int pause(self, double seconds) except -1:
        """Sleeps until it may have finished."""
        return 0 if self.finished else self.sleep(seconds)

    cdef bint needs_this_thread(self) noexcept:
        return False

    cdef str stream_name(self):
        raise NotImplementedError

    cdef int sleep(self, double seconds) except -1:
        """Sleeps until `mark_finished`. The end of other work does not wake it."""
        self.has_sleepers = True
        return sleep_on(&self.finished, False, seconds)

    cdef void mark_finished(self) noexcept:
        atomic_set(&self.finished, True)
        if self.has_sleepers:
            wake_sleepers(&self.finished)
        if waiting.sleepers:
            announce_change()


cdef void announce_change() noexcept:
    atomic_add(&waiting.changes, 1)
    wake_sleepers(&waiting.changes)


cdef int sleep_for_change(double seconds) except -1:
    """Sleeps until anybody announces a change, as the end of any work does."""
    cdef int seen = atomic_get(&waiting.changes)
    atomic_add(&waiting.sleepers, 1)
    try:
        return sleep_on(&waiting.changes, seen, min(seconds, POLL_SECONDS))
    finally:
        atomic_add(&waiting.sleepers, -1)


cdef double parse_wait(object wait) except -1:
    """The time until which to wait, or 0."""
    if wait is True:
        return INFINITY
    if wait is None:
        return 0
    cdef double seconds
    try:
        seconds = wait
    except TypeError:
        raise TypeError(f"wait must be True, False or seconds, not {type(wait).__name__}") from None
    if not seconds >= 0:
        raise ValueError(f"wait must be a number of seconds that is not negative, not {wait}")
    return precise_seconds() + seconds

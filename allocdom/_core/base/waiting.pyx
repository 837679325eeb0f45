"""Sleeping until a hold is dropped or some work ends."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from allocdom._core.base.system cimport (
    atomic_add, atomic_get, call_in_forked_child, current_thread, precise_seconds, sleep_while_equal, wake_sleepers,
)

cdef double LONGEST_SLEEP = 0.05  # a signal may land on another thread, which does not wake this one


cdef void note_fork() noexcept nogil:
    waiting.forks += 1
    waiting.sleepers = 0
    waiting.survivor = current_thread()


call_in_forked_child(note_fork)


cdef class Event:
    """The end of some stream work. Its holds are gone once it has finished."""

    cdef bint poll(self) except -1:
        return self.finished

    cdef int pause(self, double seconds) except -1:
        """Sleeps until it may have finished."""
        return 0 if self.finished else sleep_for_change(seconds)

    cdef bint needs_this_thread(self) noexcept:
        return False

    cdef str stream_name(self):
        raise NotImplementedError


cdef void announce_change() noexcept:
    atomic_add(&waiting.changes, 1)
    wake_sleepers(&waiting.changes)


cdef int sleep_for_change(double seconds) except -1:
    """Sleeps until some hold is dropped or some work ends. The caller holds `bookkeeping_lock`."""
    cdef int seen = atomic_get(&waiting.changes)
    atomic_add(&waiting.sleepers, 1)
    with nogil:
        sleep_while_equal(&waiting.changes, seen, min(seconds, LONGEST_SLEEP))
    atomic_add(&waiting.sleepers, -1)
    return PyErr_CheckSignals()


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

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.base.interval_tree cimport Node, first_from
from allocdom._core.base.system cimport pthread_t


cdef extern from "Python.h":
    ctypedef struct RunningThread "PyThreadState":
        pthread_t thread_id
        PyObject* context  # Each asyncio task has a `contextvars` context of its own, which tells it from the others.
    RunningThread* running_thread "PyThreadState_Get"()

cdef struct Waiting:
    int sleepers
    int changes
    int forks
    pthread_t survivor  # the thread that made the last fork
    uint64_t last_ticket
    int lines  # of waiters for an access: see turns.pyx
    uint64_t served_ticket  # of the one that `served_thread` has just been granted, until it takes its holds
    pthread_t served_thread

cdef struct QueueEntry:
    Node node
    PyObject* waiter  # borrowed


cdef class Waiter:
    cdef QueueEntry entry
    cdef Node** queue  # the one that it is in, or NULL
    cdef uint64_t ticket
    cdef double deadline
    cdef int forks
    cdef int is_woken
    cdef int doorbell  # a descriptor, while `rung` is set
    cdef list rung

    cdef double attempt(self) except -1
    cdef void give_up(self) noexcept

    # These run under `bookkeeping_lock`.
    cdef void reconsider(self) noexcept
    cdef void take_ticket(self) noexcept
    cdef void move_to(self, Node** queue) noexcept
    cdef void wake(self) noexcept
    cdef double next_sleep(self) noexcept


cdef class Event:
    cdef int finished
    cdef bint has_sleepers

    cdef bint poll(self) except -1
    cdef int pause(self, double seconds) except -1
    cdef bint needs_this_thread(self) noexcept
    cdef str stream_name(self)

    # These run under `bookkeeping_lock`.
    cdef int sleep(self, double seconds) except -1
    cdef void mark_finished(self) noexcept


cdef Waiting waiting

cdef double parse_wait(object wait) except -1
cdef int wait_in_thread(Waiter waiter) except -1

# These run under `bookkeeping_lock`.
cdef void announce_change() noexcept
cdef int sleep_for_change(double seconds) except -1


cdef inline double deadline_of(object wait) except -1:
    return 0 if wait is False else parse_wait(wait)


cdef inline Waiter first_waiter(Node* queue):
    """The one with the lowest ticket, or None."""
    return <Waiter>(<QueueEntry*>first_from(queue, 0)).waiter if queue else None

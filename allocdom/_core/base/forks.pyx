"""Makes a fork wait until other threads have left the code that cannot survive one.

OpenBLAS stops its threads for a fork, and hangs if they are at work. A child that is forked in the middle of another
thread's import waits for that module for ever.
"""

import os

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.string cimport strcmp

from allocdom._core.base.system cimport (
    bookkeeping_lock, call_in_forked_child, current_thread, precise_seconds, pthread_t,
)
from allocdom._core.base.waiting cimport announce_change, sleep_for_change


cdef extern from "Python.h":
    int PySys_AddAuditHook(int (*hook)(const char*, PyObject*, void*) except -1, void* context) except -1

cdef extern from *:
    "static __thread int allocdom_hold_depth;"
    int depth "allocdom_hold_depth"  # how many holds this thread has

cdef double LEAST_PATIENCE = 0.2
cdef double VETO_SECONDS = 10  # another audit hook may refuse the fork, and nothing would tell us

cdef int holders = 0  # threads that hold off forks
cdef int waiting_forks = 0
cdef double waiting_since = 0
cdef pthread_t forker = 0  # the thread whose fork is under way, or 0
cdef double forking_until = 0


cdef inline bint another_thread_forks() noexcept:
    return forker and forker != current_thread() and precise_seconds() < forking_until


cdef int give_way() except -1:
    """Lets a waiting fork go first, so that a stream of calls cannot starve it.

    A holder may be waiting for this thread, so the patience has an end. It grows with the time that the fork has
    waited, until it outlasts the longest call.
    """
    cdef double now = precise_seconds()
    cdef double deadline = now + max(LEAST_PATIENCE, now - waiting_since)
    while another_thread_forks() or waiting_forks and precise_seconds() < deadline:
        sleep_for_change(INFINITY)
    return 0


cdef int hold_off_forks() except -1:
    global depth, holders
    if depth == 0:
        with cython.critical_section(bookkeeping_lock):
            if waiting_forks or forker:
                give_way()
            holders += 1
    depth += 1
    return 0


cdef void allow_forks() noexcept:
    global depth, holders
    depth -= 1
    if depth == 0:
        with cython.critical_section(bookkeeping_lock):
            holders -= 1
            if waiting_forks:
                announce_change()


@cython.final
cdef class ForksHeldOff:
    """The same pair as a `with` block."""

    def __enter__(self):
        hold_off_forks()

    def __exit__(self, kind, error, traceback):
        allow_forks()


forks_held_off = ForksHeldOff()


cdef int begin_fork(double seconds) except -1:
    """Waits for the other threads' holds to end, and then refuses new ones until the fork is over or `seconds` pass."""
    global holders, waiting_forks, waiting_since, forker, forking_until
    with cython.critical_section(bookkeeping_lock):
        if waiting_forks == 0:
            waiting_since = precise_seconds()
        waiting_forks += 1
        holders -= depth > 0  # or two holders that fork would wait for each other
        try:
            while holders or another_thread_forks():
                sleep_for_change(INFINITY)
        finally:
            holders += depth > 0
            waiting_forks = max(waiting_forks - 1, 0)  # a signal handler may have forked
        forker, forking_until = current_thread(), precise_seconds() + seconds
    return 0


cdef int on_audit_event(const char* event, PyObject* arguments, void* context) except -1:
    # Only the audit event comes before every library's fork hooks. Those take locks, such as logging's, that a holder
    # may need in order to finish.
    if event[0] == b"o" and (strcmp(event, "os.fork") == 0 or strcmp(event, "os.forkpty") == 0):
        begin_fork(VETO_SECONDS)
    return 0


def before_fork():
    """Also waits for the forks that raise no audit event, such as subprocess's for a `preexec_fn`."""
    begin_fork(INFINITY)


def after_fork_in_parent():
    global forker
    with cython.critical_section(bookkeeping_lock):
        if forker == current_thread():
            forker = 0
        announce_change()


cdef void after_fork_in_child() noexcept nogil:
    global holders, waiting_forks, forker
    holders, waiting_forks, forker = depth > 0, 0, 0


PySys_AddAuditHook(on_audit_event, NULL)
os.register_at_fork(before=before_fork, after_in_parent=after_fork_in_parent)
call_in_forked_child(after_fork_in_child)

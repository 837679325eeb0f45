"""The decay thread, which visits host pools to give their idle memory back.

It runs only while some pool has memory cached. It never takes the GIL, and nothing waits for it at exit.

It cannot use `bookkeeping_lock`, and a second lock would slow every allocation. So each side raises a flag and then
looks at the other's. That needs a memory fence on both sides, and this thread pays for both, by `fence_all_threads`.
"""

import os

cimport cython
from libc.stdint cimport INT64_MAX
from libc.string cimport memset

from allocdom._core.base.system cimport (
    atomic_add, atomic_get, atomic_set, bookkeeping_lock, call_around_forks, fence_all_threads, join_thread, lock_mutex,
    precise_seconds, pthread_mutex_t, pthread_t, sleep_while_equal, start_joinable_thread, unlock_mutex, wake_sleepers,
)


cdef enum:
    RETRY_NANOSECONDS = 1_000_000
    LINGER_NANOSECONDS = 20_000_000  # so that a run of short-lived domains starts one thread, not one each

cdef pthread_mutex_t mutex  # guards all that follows, and is held during a visit
cdef Watch* watches = NULL
cdef pthread_t thread = 0  # running, or ended and not yet joined
cdef bint running = False, stopping = False
cdef int64_t wake_at = 0
cdef int wake_ups = 0


cdef inline int64_t nanoseconds() noexcept nogil:
    return <int64_t>(precise_seconds() * 1e9)


cdef void unlink(Watch* watch) noexcept nogil:
    global watches
    if watch.next:
        watch.next.previous = watch.previous
    if watch.previous:
        watch.previous.next = watch.next
    else:
        watches = watch.next
    watch.due = 0


cdef void visit(Watch* watch, int64_t now) noexcept nogil:
    atomic_set(&watch.visited, True)
    if not fence_all_threads():
        watch.due = 0
    elif atomic_get(&watch.callers):
        watch.due = now + RETRY_NANOSECONDS
    else:
        watch.due = watch.visit(watch.pool, now)
    if watch.due == 0:
        unlink(watch)
    atomic_set(&watch.visited, False)


cdef int64_t visit_due_pools() noexcept nogil:
    """Returns when the next is due."""
    cdef int64_t now = nanoseconds(), soonest = INT64_MAX
    cdef Watch* watch = watches
    while watch:
        if watch.due <= now:
            visit(watch, now)
        if watch.due:
            soonest = min(soonest, watch.due)
        watch = watch.next
    return soonest


cdef void* serve(void* unused) noexcept nogil:
    global running, wake_at
    cdef int seen
    cdef double seconds
    fence_all_threads()  # The first one takes milliseconds, for which no pool should be held.
    lock_mutex(&mutex)
    while not stopping:
        wake_at = visit_due_pools()
        if watches == NULL:
            break
        seen = atomic_get(&wake_ups)
        while not stopping:
            # Even if a visit is overdue, callers that wait for the mutex get a turn.
            seconds = max(wake_at - nanoseconds(), RETRY_NANOSECONDS // 10) * 1e-9
            unlock_mutex(&mutex)
            sleep_while_equal(&wake_ups, seen, seconds)
            lock_mutex(&mutex)
            seen = atomic_get(&wake_ups)
            if nanoseconds() >= wake_at:
                break
    running = False
    unlock_mutex(&mutex)
    return NULL


cdef void wake_by(int64_t time) noexcept nogil:
    """Starts the thread if it is needed. If the system refuses one, the next call tries again."""
    global thread, running, wake_at
    if running and time < wake_at:
        wake_at = time
        atomic_add(&wake_ups, 1)
        wake_sleepers(&wake_ups)
    elif watches and not running:
        if thread:
            join_thread(thread, NULL)
        thread = start_joinable_thread(serve, NULL)
        running = thread != 0


cdef void start_watching(Watch* watch, int64_t due) noexcept:
    global watches
    lock_mutex(&mutex)
    if watch.due == 0:
        watch.previous, watch.next = NULL, watches
        if watches:
            watches.previous = watch
        watches = watch
    watch.due = due
    wake_by(due)
    unlock_mutex(&mutex)


cdef void stop_watching(Watch* watch) noexcept:
    lock_mutex(&mutex)
    if watch.due:
        unlink(watch)
        if watches == NULL:
            wake_by(nanoseconds() + LINGER_NANOSECONDS)
    unlock_mutex(&mutex)


cdef void wait_for_visit() noexcept:
    lock_mutex(&mutex)
    unlock_mutex(&mutex)


def stop_for_fork():
    """Python warns of a fork in a process that has threads, and ours should not be the cause."""
    global thread, stopping
    with cython.critical_section(bookkeeping_lock):
        lock_mutex(&mutex)
        stopping = True
        if running:
            wake_by(-1)
        unlock_mutex(&mutex)
        if thread:
            join_thread(thread, NULL)
        thread, stopping = 0, False


def resume_after_fork():
    with cython.critical_section(bookkeeping_lock):
        lock_mutex(&mutex)
        wake_by(INT64_MAX)
        unlock_mutex(&mutex)


# C code can fork without Python's hooks, and another thread can start ours again after them.

cdef void hold_visits() noexcept nogil:
    lock_mutex(&mutex)


cdef void allow_visits() noexcept nogil:
    unlock_mutex(&mutex)


cdef void forget_thread() noexcept nogil:
    global thread, running, stopping
    memset(&mutex, 0, sizeof(mutex))
    thread, running, stopping = 0, False, False


call_around_forks(hold_visits, allow_visits, forget_thread)
os.register_at_fork(before=stop_for_fork, after_in_parent=resume_after_fork, after_in_child=resume_after_fork)

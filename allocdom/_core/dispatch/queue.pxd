from libc.stdint cimport uint64_t

from allocdom._core.base.system cimport pthread_t
from allocdom._core.base.waiting cimport Event
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.holds cimport Hold
from allocdom._core.ownership.view cimport View


cdef class Queue


cdef class Work(Event):
    cdef Queue queue
    cdef list reads   # shadow views
    cdef list writes
    cdef list after   # work of other queues that comes first
    cdef list held    # the views that `holds` borrow their layouts from
    cdef Hold* holds
    cdef Py_ssize_t hold_count
    cdef uint64_t ticket
    cdef bint started
    cdef pthread_t opener  # the thread that has yet to start it
    cdef object failure    # while it is being delivered
    cdef object token      # the queue's own

    cdef int execute(self) except -1
    cdef int deliver(self, object error) except -1


cdef class Queue:
    cdef readonly str name
    cdef uint64_t id
    cdef object unfinished
    cdef object errors  # pairs of an error and its Failure, for `synchronize` to raise
    cdef Place device_place  # None for host streams
    cdef pthread_t runner    # the thread that is inside its work
    cdef object __weakref__

    cdef bint wait_to_follow(self, list earlier, double deadline) except -1
    cdef int launch(self, Work work) except -1
    cdef int advance(self) except -1
    cdef int pause(self, Work work, double seconds) except -1
    cdef bint runs_by_itself(self) noexcept
    cdef void keep_until_idle(self, list keepers) noexcept
    cdef Work newest(self)
    cdef int leave_behind(self) except -1


cdef set active_queues

cdef Queue as_queue(object stream)
cdef list as_views(object buffers, str what)
cdef int check_reach(Queue queue, View view, object role, Owner acting) except -1
cdef int claim(Work work, Queue queue, list reads, list writes, double deadline) except -1
cdef int start(Work work) except -1
cdef object inherited_failure(Work work)
cdef int finish(Work work, object error, object failure) except -1
cdef int wait_for(Event event, double deadline) except -1
cdef bint is_busy(View view) except -1
cdef int fail_unfinished(Queue queue, str reason) except -1

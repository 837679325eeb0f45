"""Queued work: its holds, its order, and its failures. Every kind of stream builds on this."""

import itertools
import os
import traceback
from collections import deque

cimport cython
from libc.math cimport INFINITY
from libc.stdlib cimport calloc, free

from allocdom._core.array.layout cimport Layout, covers
from allocdom._core.base.system cimport bookkeeping_lock, current_thread, precise_seconds
from allocdom._core.base.trace_writer cimport STREAM_READ_EVENT, STREAM_WRITE_EVENT, record, recording
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.budgets.budget cimport count_mapping, introduce_owner
from allocdom._core.ownership.access cimport (
    check_mappable, failure_in, is_obstructed, record_write, refusal, refuse_other_process, refuse_read_only,
)
from allocdom._core.ownership.allocation cimport STREAM_READ, STREAM_WRITE, Allocation, ledger_of, place_of, settle
from allocdom._core.ownership.holds cimport access_of, drop_hold, find_hold, secure, take_hold
from allocdom._core.ownership.view cimport COUNTED, READONLY, check_not_freed, layout_of, owner_of, uncounted_view

from allocdom._core.memory.backend import wrap_foreign_stream
from allocdom._core.ownership.failed_writes import Failure
from allocdom.errors import AccessError, BusyError

cdef object queue_ids = itertools.count(1)
cdef uint64_t last_ticket = 0

# Queues with unfinished work. Holds point at that work, so it must not be collected.
active_queues = set()


cdef class Work(Event):
    def __cinit__(self):
        self.reads = self.writes = self.after = []

    cdef int execute(self) except -1:
        """What a host stream runs."""
        return 0

    cdef int deliver(self, object error) except -1:
        """Tells whoever queued it, after its holds have gone."""
        return 0

    cdef bint poll(self) except -1:
        if not self.finished:
            self.queue.advance()
        return self.finished

    cdef int pause(self, double seconds) except -1:
        return 0 if self.finished else self.queue.pause(self, seconds)

    cdef bint needs_this_thread(self) noexcept:
        return (self.queue.runner if self.started else self.opener) == current_thread()

    cdef str stream_name(self):
        return self.queue.name


cdef class Queue:
    """What all streams have in common."""

    def __cinit__(self):
        self.id = next(queue_ids)
        self.name = f"stream-{self.id}"
        self.unfinished = deque()
        self.errors = deque()

    cdef bint wait_to_follow(self, list earlier, double deadline) except -1:
        """Waits for any of the work that this queue cannot be ordered after. Returns whether it did."""
        return False

    cdef int launch(self, Work work) except -1:
        """Sees to it that the work, about to go last in `unfinished`, runs after `work.after` and is finished."""
        raise NotImplementedError

    cdef int advance(self) except -1:
        """Finishes work that has ended unseen."""
        return 0

    cdef int pause(self, Work work, double seconds) except -1:
        return work.sleep(seconds)

    cdef bint runs_by_itself(self) noexcept:
        return True

    cdef void keep_until_idle(self, list keepers) noexcept:
        """For queues that lend pending blocks: keeps these objects until nothing queued so far can run."""

    cdef Work newest(self):
        with cython.critical_section(bookkeeping_lock):
            return self.unfinished[len(self.unfinished) - 1] if self.unfinished else None

    cdef int leave_behind(self) except -1:
        """Called in a forked child."""
        return fail_unfinished(self, "this work was queued before a fork, and runs only in the parent process")

    @property
    def busy(self):
        """Whether any queued work is unfinished."""
        self.advance()
        return bool(self.unfinished)

    def use(self, read=(), write=(), *, wait=False):
        """A `with` block around work that you queue yourself. The buffers stay busy until that work ends.

        Parameters
        ----------
        read, write : buffers
            What that work reads, and what it writes.

        Raises
        ------
        AccessError
            On entering, if the stream cannot reach a buffer, or a guard or an export is in the way.

        Examples
        --------
        >>> with ad.Stream() as stream, stream.use(write=[buf]):
        ...     buf.busy
        True
        """
        cdef Use use = Use.__new__(Use)
        use.queue, use.reads, use.writes, use.wait = self, as_views(read, "read"), as_views(write, "write"), wait
        return use

    def synchronize(self, timeout=None):
        """Waits for all work queued so far, then raises the oldest failure not yet raised here.

        Parameters
        ----------
        timeout : float, optional
            In seconds.

        Raises
        ------
        BusyError
            If the time runs out, or if this thread would have to finish the work.

        Examples
        --------
        >>> ad.Stream().synchronize(timeout=1)
        """
        cdef double deadline = INFINITY if timeout is None else deadline_of(timeout)
        last = self.newest()
        if last is not None:
            wait_for(last, deadline)
        if self.errors:
            error, failure = self.errors.popleft()
            failure.collect()
            raise error

    def __repr__(self):
        return f"<{type(self).__name__} {self.name!r}: {len(self.unfinished)} unfinished>"


@cython.final
cdef class Use:
    cdef Queue queue
    cdef list reads, writes
    cdef object wait
    cdef Work closing

    def __enter__(self):
        if self.queue is None or self.closing is not None:
            raise RuntimeError("this block is already open: call use() for each block")
        for view in self.reads + self.writes:
            check_reach(self.queue, view, None, None)
        cdef Work opening = Work(), closing = Work()
        with cython.critical_section(bookkeeping_lock):
            claim(closing, self.queue, self.reads, self.writes, deadline_of(self.wait))
            # The order and the failures apply before the caller's work, and the holds last until after it.
            opening.queue, opening.reads, opening.writes = self.queue, closing.reads, closing.writes
            opening.after, closing.after = closing.after, []
            closing.reads = closing.writes = []
            try:
                start(opening)
            except BaseException:
                release(closing)
                raise
            supersede(closing)
        self.closing = closing
        return self.queue

    def __exit__(self, error_type, error, trace, /):
        self.close()

    def __del__(self):
        self.close()

    cdef int close(self) except -1:
        closing, self.closing = self.closing, None
        if closing is not None:
            with cython.critical_section(bookkeeping_lock):
                start(closing)
        return 0


cdef list as_views(object buffers, str what):
    views = [buffers] if isinstance(buffers, View) else list(buffers)
    for view in views:
        if not isinstance(view, View):
            raise TypeError(f"{what} takes buffers, not {type(view).__name__}: only buffers can be guarded")
        check_not_freed(view, what)
    return views


cdef Queue as_queue(object stream):
    return <Queue>stream if isinstance(stream, Queue) else wrap_foreign_stream(stream)


cdef int check_reach(Queue queue, View view, object role, Owner acting) except -1:
    if queue is None or queue.device_place is None:
        return check_mappable(view, False, role, acting)
    cdef Place place = place_of(view.allocation)
    cdef Place own = queue.device_place
    if place is own or (place.host_maps and place.address_space is own.address_space):
        return 0
    if place.address_space is own.address_space:
        problem = f"is on GPU {place.device}, but stream {queue.name!r} is on GPU {own.device}."
    else:
        problem = (
            f"is out of the reach of {own.backend.title} stream {queue.name!r}. "
            f"Copy it with to('device', device={own.device!r})."
        )
    raise refusal(AccessError, view, role, acting, problem, {})


cdef bint note_earlier(Hold* hold, void* context) noexcept:
    cdef Work work = <Work>context
    if (<Work>hold.holder).queue is not work.queue:
        work.after.append(<Work>hold.holder)
    return False


cdef bint gather(Work work, list views, bint writing, double deadline) except -1:
    """Finds what the work comes after. Returns True if it waited, so that all must be looked at again."""
    cdef View view
    cdef Layout layout
    for view in views:
        layout = layout_of(view)
        if writing and view.flags & READONLY:
            refuse_read_only(view, None)
        if is_obstructed(view, &layout, STREAM_WRITE if writing else STREAM_READ, None, None, deadline):
            return True
        find_hold(view.allocation, &layout, writing << STREAM_READ | 1 << STREAM_WRITE, note_earlier, <void*>work)
    return False


cdef int claim(Work work, Queue queue, list reads, list writes, double deadline) except -1:
    """Checks the buffers and holds them for the work, or raises and holds nothing. Runs under `bookkeeping_lock`."""
    global last_ticket
    cdef View view
    cdef Layout layout
    cdef Py_ssize_t i
    work.queue = queue
    work.reads = [uncounted_view(view) if view.flags & COUNTED else view for view in reads]
    work.writes = [uncounted_view(view) if view.flags & COUNTED else view for view in writes]
    work.after = []
    work.held = views = work.reads + work.writes
    while (
        gather(work, reads, False, deadline) or gather(work, writes, True, deadline)
        or (work.after and queue.wait_to_follow(work.after, deadline))
    ):
        work.after.clear()
    work.holds = <Hold*>calloc(len(views) + 1, sizeof(Hold))
    if work.holds == NULL:
        raise MemoryError
    work.hold_count = len(views)
    work.opener = current_thread()
    last_ticket += 1
    work.ticket = last_ticket
    for i in range(len(views)):
        view = views[i]
        layout = layout_of(view)
        take_hold(&work.holds[i], view.allocation, &layout, STREAM_READ if i < len(reads) else STREAM_WRITE, work)
    try:
        i = secure(work.holds, len(views), deadline)
        if i >= 0:
            refuse_other_process(views[i], None, None)
    except BaseException:
        release(work)
        raise
    for i, view in enumerate(views):
        count_mapping(ledger_of(view.allocation), i < len(reads), i >= len(reads))
        if recording.session:
            introduce_owner(owner_of(view))
            record(
                STREAM_READ_EVENT if i < len(reads) else STREAM_WRITE_EVENT, view.allocation.id, view.allocation.nbytes,
                <uint64_t>view.data, owner_of(view).id, 0, queue.name,
            )
    return 0


cdef bint is_superseded(Hold* hold, void* context) noexcept:
    cdef Hold* newer = <Hold*>context
    cdef Work old = <Work>hold.holder, new = <Work>newer.holder
    return (
        old.started and old.ticket < new.ticket and covers(&newer.layout, &hold.layout)
        and (access_of(newer) == STREAM_WRITE or old.queue is new.queue)
    )


cdef void supersede(Work work) noexcept:
    """The new work's holds replace older holds that they cover, so that a long queue leaves few to search."""
    cdef Hold* hold
    cdef Hold* older
    cdef Py_ssize_t i
    for i in range(work.hold_count):
        hold = &work.holds[i]
        while hold.allocation:
            older = find_hold(
                hold.allocation, &hold.layout, 1 << STREAM_READ | 1 << access_of(hold), is_superseded, hold
            )
            if older == NULL:
                break
            drop_hold(older)


cdef int start(Work work) except -1:
    """Puts claimed work on its queue. If that fails, its holds are dropped. Runs under `bookkeeping_lock`."""
    cdef Queue queue = work.queue
    try:
        queue.launch(work)
    except BaseException:
        release(work)
        raise
    active_queues.add(queue)
    queue.unfinished.append(work)
    work.started = True
    supersede(work)
    return 0


cdef void release(Work work) noexcept:
    cdef Allocation* allocation
    cdef Hold* holds = work.holds
    cdef Py_ssize_t i, count = work.hold_count
    work.holds, work.hold_count = NULL, 0
    for i in range(count):
        allocation = holds[i].allocation
        drop_hold(&holds[i])
        if allocation:
            settle(allocation)
    free(holds)
    work.reads = work.writes = work.after = []
    work.held = work.token = None


cdef object inherited_failure(Work work):
    cdef View view
    cdef Layout layout
    for view in work.reads:
        layout = layout_of(view)
        failure = failure_in(view, &layout)
        if failure is not None:
            return failure
    return None


cdef int finish(Work work, object error, object failure) except -1:
    """Ends the oldest work of its queue: with its own `error`, with an inherited `failure`, or well."""
    cdef Queue queue = work.queue
    cdef View view
    cdef Layout layout
    try:
        if failure is not None:
            error = failure.error()
        elif error is not None:
            traceback.clear_frames(error.__traceback__)  # Their arrays would keep the memory.
            failure = Failure(error, report=f"work on stream {queue.name!r}")
        if failure is not None and queue.id not in failure.reported_to:
            failure.reported_to.add(queue.id)
            queue.errors.append((error, failure))
        for view in work.writes:
            layout = layout_of(view)
            record_write(view, &layout, failure)
    finally:
        view = None
        with cython.critical_section(bookkeeping_lock):
            release(work)
        try:
            work.failure = failure
            work.deliver(error)
        finally:
            work.failure = None
            retire(work)
    return 0


cdef int retire(Work work) except -1:
    remove_oldest = work.queue.unfinished.popleft
    with cython.critical_section(bookkeeping_lock):
        remove_oldest()
        if not work.queue.unfinished:
            active_queues.discard(work.queue)
        work.mark_finished()
    return 0


cdef int wait_for(Event event, double deadline) except -1:
    cdef double left
    with cython.critical_section(bookkeeping_lock):
        while not event.poll():
            left = deadline - precise_seconds()
            if event.needs_this_thread() or left <= 0:
                name = event.stream_name()
                reason = "in time" if left <= 0 else "while the thread that has to finish it waits"
                raise BusyError(f"the work on stream {name!r} cannot finish {reason}", holder=name)
            event.pause(left)
    return 0


cdef bint is_busy(View view) except -1:
    cdef Layout layout = layout_of(view)
    cdef Hold* hold
    with cython.critical_section(bookkeeping_lock):
        while True:
            hold = find_hold(view.allocation, &layout, 1 << STREAM_READ | 1 << STREAM_WRITE, NULL, NULL)
            if hold == NULL:
                return False
            event = <Event>hold.holder
            if not event.poll():
                return True


cdef int fail_unfinished(Queue queue, str reason) except -1:
    failure = Failure(RuntimeError(reason))
    while queue.unfinished:
        finish(queue.unfinished[0], None, failure)
    return 0


def leave_queues_behind():
    for queue in list(active_queues):
        (<Queue>queue).leave_behind()


os.register_at_fork(after_in_child=leave_queues_behind)

"""`GpuStream`: an accelerator's stream as a queue of guarded work, which ends when a marker says so."""

import _thread
import contextlib
import weakref

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock, current_thread, precise_seconds
from allocdom._core.base.waiting cimport announce_change, deadline_of, sleep_for_change, waiting
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.queue cimport (
    Queue, active_queues, as_views, check_reach, claim, finish, inherited_failure, start, wait_for,
)
from allocdom._core.dispatch.queued_call cimport Task
from allocdom._core.memory.places cimport Place, find_place
from allocdom._core.memory.pool cimport pending_work_hooks
from allocdom._core.ownership.allocation cimport PENDING
from allocdom._core.ownership.leases cimport new_lease
from allocdom._core.ownership.view cimport View, layout_of, new_buffer, steal_view, view_of
from allocdom._gpu.commands cimport REPORT_SLOT, SCRATCH_SLOT, STAGING_SLOT, replay
from allocdom._gpu.launches cimport Program, launch_of_call, launch_of_steps

from allocdom._gpu.commands import ActionStep


cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    LAUNCHES_PER_LOOK = 32  # Asking the driver costs about as much as a launch.
    MOST_REPORT_BYTES = 64 << 20
    UINT8 = 2

# A waiter polls. After the first of these times a thread also waits in the driver, and after the second only it does.
cdef double WATCH_AFTER = 300e-6, SLEEP_AFTER = 5e-3


@cython.final
@cython.freelist(8)
cdef class Point:
    """A point in a stream. Brief work on a private stream shares one, which gets its marker only when it is needed."""


cdef class GpuStream(CommandQueue):
    def __init__(self, device, name=None):
        self.set_up(device)
        self.name = f"{device.backend.name}-{self.name}" if name is None else str(name)

    cdef int set_up(self, object device) except -1:
        self.gpu, self.arenas = device, {}
        self.device_place = find_place("device", device.backend.label(device.index))
        return 0

    @property
    def device(self):
        """What `device=` takes for the memory of this stream's device."""
        return self.device_place.device

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, trace, /):
        self.synchronize()

    def synchronize(self, timeout=None):
        """Waits for all work on the stream, yours too, then raises the oldest failure not yet raised here.

        Parameters
        ----------
        timeout : float, optional
            Seconds. By default there is no limit.

        Raises
        ------
        BusyError
            If the work has not ended in time.

        Examples
        --------
        >>> cuda.Stream().synchronize()
        """
        if not (self.is_private and self.is_alive()):
            self.submit(None, [], [], 0)
        Queue.synchronize(self, timeout)

    def _enqueue(self, action=None, read=(), write=(), wait=False):
        """Calls `action()`, if any, to queue commands on these buffers."""
        launch = None if action is None else launch_of_steps((ActionStep(action),))
        self.submit(launch, as_views(read, "read"), as_views(write, "write"), deadline_of(wait))

    def _share(self):
        self.share()

    def _takes_work(self):
        """False while work would be refused, as it is during a graph capture."""
        return self.is_alive()

    def _follow(self, View buffer):
        """Marks adopted memory as being written by what is on the stream now, even if it is read-only to us."""
        cdef Layout layout = layout_of(buffer)
        self.submit(None, [], [view_of(buffer.allocation, &layout, buffer.dtype_id, 0)], 0)

    cdef Work submit(self, Launch launch, list reads, list writes, double deadline):
        """Queues work that is no operation. With no launch, it only orders the buffers."""
        cdef Work work = Work.__new__(Work)
        for view in reads + writes:
            check_reach(self, view, None, None)
        with cython.critical_section(bookkeeping_lock):
            claim(work, self, reads, writes, deadline)
            work.token = launch
            start(work)
        return work

    cdef int share(self) except -1:
        """Others may queue commands from now on, which could delay a marker that came late."""
        with cython.critical_section(bookkeeping_lock):
            self.is_private = False
            if self.open_point is not None and self.is_alive():
                marker_at(self, self.open_point)
        return 0

    cdef bint wait_to_follow(self, list earlier, double deadline) except -1:
        # Making the device wait for a thread that needs the GIL could deadlock, so the caller waits instead.
        cdef Work work
        for work in earlier:
            if not (work.finished or (work.started and self.can_follow(work.queue))):
                wait_for(work, INFINITY if work.queue.runs_by_itself() else deadline)
                return True
        return False

    cdef int launch(self, Work work) except -1:
        cdef Launch launch = launch_of_call(self, &(<Task>work).call) if isinstance(work, Task) else work.token
        if launch is None:
            launch = Launch.__new__(Launch)
            launch.is_brief = True
        self.launches += 1
        if self.launches % LAUNCHES_PER_LOOK == 0:
            finish_ended(self, None)
        markers = markers_before(work) if work.after else None
        if launch.program is not None:
            provide_memory(self, launch)
        try:
            issue(self, launch, markers)
        except BaseException:
            # Some of its commands may be queued, so its memory has to stay until the stream has passed them.
            launch.keep([new_lease(view) for view in work.held or ()])
            abandon(self, launch)
            raise
        work.token = launch
        return 0

    cdef void keep_until_idle(self, list keepers) noexcept:
        cdef Launch launch = Launch.__new__(Launch)
        launch.keep(keepers)
        with cython.critical_section(bookkeeping_lock):
            abandon(self, launch)

    cdef int advance(self) except -1:
        if self.unfinished and self.is_alive():
            with cython.critical_section(bookkeeping_lock):
                finish_ended(self, None)
        return 0

    cdef int pause(self, Work work, double seconds) except -1:
        """The driver's own wait knows neither time-outs nor Ctrl-C, so only another thread ever calls it."""
        if not self.is_alive():
            raise RuntimeError(f"the work on stream {self.name!r} cannot be waited for while Python shuts down")
        cdef Point point = None if work.token is None or not work.started else (<Launch>work.token).point
        if point is None or point.passed:  # Another thread has yet to start it, or is finishing what came before.
            return sleep_for_change(min(seconds, 1e-3))
        marker = marker_at(self, point)
        cdef double now = precise_seconds(), deadline = now + seconds
        point.first_waited = point.first_waited or now
        while now < min(deadline, point.first_waited + SLEEP_AFTER) or not point.watched:
            if self.has_passed(marker):
                point.passed = True
                return 0
            if not point.watched and now >= min(deadline, point.first_waited + WATCH_AFTER):
                point.watched = True
                _thread.start_new_thread(watch, (self, point))
            with nogil:
                sched_yield()
            now = precise_seconds()
        return 0 if point.passed else sleep_for_change(max(deadline - now, 0))

    cdef int wait_until_ended(self, Work work) except -1:
        """For work that nothing can hold up, and that must not be left running if Ctrl-C comes."""
        cdef Point point
        with cython.critical_section(bookkeeping_lock):
            if not work.finished:
                point = (<Launch>work.token).point
                self.block_until(marker_at(self, point))
                point.passed = True
        return wait_for(work, INFINITY)


def watch(GpuStream stream, Point point):
    try:
        stream.block_until(point.marker)
        point.passed = True
    except Exception:
        point.watched = False  # The waiter's next query reports any error that lasts.
    announce_change()


cdef object marker_at(GpuStream stream, Point point):
    if point.marker is None:
        if stream.open_point is point:
            stream.open_point = None
        marker = stream.record()
        if point.marker is None:  # Another thread may have been quicker.
            point.marker = marker
    return point.marker


cdef list markers_before(Work work):
    cdef Work earlier
    cdef list markers = []
    for earlier in work.after:
        if earlier.token is not None and not earlier.finished:
            markers.append(marker_at(earlier.queue, (<Launch>earlier.token).point))
    return markers


cdef uint64_t arena_for(GpuStream stream, Launch launch, Place place, Py_ssize_t nbytes) except 0:
    """Work on one stream never overlaps, so all that is unfinished shares its scratch, and keeps it alive."""
    key = launch.domain.id, place.index
    reference = stream.arenas.get(key)
    cdef View arena = None if reference is None else reference()
    if arena is None or arena.allocation.nbytes < <uint64_t>nbytes:
        arena = None
        arena = steal_view(new_buffer(<Owner>launch.domain, place, UINT8, &nbytes, 1, False, 256, False))
        stream.arenas[key] = weakref.ref(arena)
    launch.keep(arena)
    return <uint64_t>arena.data


cdef int provide_memory(GpuStream stream, Launch launch) except -1:
    cdef Program program = launch.program
    if program.scratch_bytes:
        launch.addresses[<int>SCRATCH_SLOT] = arena_for(stream, launch, stream.device_place, program.scratch_bytes)
    if program.staging_bytes:
        pinned = stream.device_place.staging_place()
        launch.addresses[<int>STAGING_SLOT] = arena_for(stream, launch, pinned, program.staging_bytes)
    if not program.report_bytes:
        return 0
    if stream.reports is None:
        if stream.gpu.reports is None:
            stream.gpu.reports = Reports(stream.device_place.staging_place().new_source(), stream.device)
        stream.reports = stream.gpu.reports
    while stream.reports.pool.in_use > MOST_REPORT_BYTES and len(stream.unfinished) > 2:
        wait_for(stream.unfinished[0], INFINITY)
    launch.addresses[<int>REPORT_SLOT] = stream.reports.take(program.report_bytes)
    return 0


cdef int issue(GpuStream stream, Launch launch, list markers) except -1:
    """Queues the launch's commands, with no other thread's among them."""
    cdef bint joins = launch.is_brief and not markers
    cdef pthread_t before
    while stream.issuer and stream.issuer != current_thread():
        sleep_for_change(1e-3)
    before, stream.issuer = stream.issuer, current_thread()
    try:
        stream.enter()
        try:
            if stream.open_point is not None and not joins:
                marker_at(stream, stream.open_point)
            for marker in markers or ():
                stream.queue_wait(marker)
            if launch.program is not None:
                replay(stream, launch.program.steps, launch.addresses)
            if stream.open_point is None:
                stream.open_point = Point.__new__(Point)
            launch.point = point = stream.open_point
            point.launches += 1
            if not (launch.is_brief and stream.is_private and point.launches < LAUNCHES_PER_LOOK):
                marker_at(stream, point)
        finally:
            stream.leave()
    finally:
        stream.issuer = before
        if waiting.sleepers:
            announce_change()
    return 0


cdef int abandon(GpuStream stream, Launch launch) except -1:
    """Keeps what the launch keeps until the stream has passed its present end. It cannot fail for the driver."""
    cdef Work work = Work.__new__(Work)
    if not stream.is_alive():
        return 0
    launch.point = Point.__new__(Point)
    launch.domain = None  # Nobody is left to hear of its report.
    with contextlib.suppress(Exception):
        marker_at(stream, launch.point)
    work.queue, work.token, work.started = stream, launch, True
    stream.unfinished.append(work)
    active_queues.add(stream)
    return 0


cdef bint has_ended(GpuStream stream, Point point) except -1:
    """An error is not the end: the work may still run, so it keeps its memory."""
    if point.passed:
        return True
    if point.marker is None and stream.is_private and stream.is_idle():
        point.passed = True
        if stream.open_point is point:
            stream.open_point = None
    elif stream.has_passed(marker_at(stream, point)):
        point.passed = True
    return point.passed


cdef int finish_ended(GpuStream stream, Work last) except -1:
    """Finishes the work that has ended or, without asking the driver, all up to `last`, which is known to have."""
    cdef Work work, earlier
    while stream.unfinished and not stream.runner and not (last is not None and last.finished):
        work = stream.unfinished[0]
        if last is None and not has_ended(stream, (<Launch>work.token).point):
            break
        for earlier in work.after:  # Their failures have to be known first.
            if not earlier.finished:
                finish_ended(earlier.queue, earlier)
            if not earlier.finished:
                return 0
        if not (work.finished or stream.runner):
            conclude(stream, work)
    if stream.arenas and not stream.unfinished:
        stream.arenas.clear()
    return 0


cdef int conclude(GpuStream stream, Work work) except -1:
    cdef Launch launch = work.token
    error = failure = None
    stream.runner = current_thread()
    if stream.open_point is launch.point and len(stream.unfinished) == 1:
        stream.open_point = None
    try:
        failure = inherited_failure(work)
        if launch.program is not None and launch.program.report_bytes:
            report = stream.reports.read_and_return(launch.addresses[<int>REPORT_SLOT], launch.program.report_bytes)
            if report is not None and failure is None and launch.domain is not None:
                launch.program.plan.examine(report)
    except Exception as caught:
        error = caught.with_traceback(None)  # Its frames lead to whoever happened to notice.
    finally:
        launch.kept = launch.domain = None
        try:
            finish(work, error, failure)
        finally:
            stream.runner = 0
    return 0


cdef bint holds_dropped_memory(Work work) except -1:
    cdef View view
    for view in work.held or ():
        if view.allocation.flags & PENDING:
            return True
    return work.token is not None and (<Launch>work.token).kept is not None


def collect(bint wait):
    """Notices the work that has ended. With `wait`, it also waits for the work that holds dropped memory."""
    cdef GpuStream stream
    cdef Work work
    for stream in [queue for queue in list(active_queues) if isinstance(queue, GpuStream)]:
        try:
            stream.advance()
            for work in list(stream.unfinished) if wait and stream.is_alive() else ():
                if holds_dropped_memory(work):
                    wait_for(work, INFINITY)
        except Exception:
            pass  # The memory stays pending. Whoever uses the stream or its buffers gets the error.


def add_collector(collector):
    """The newest runs first, so that `collect` sees the work that the others queue."""
    pending_work_hooks.insert(0, collector)


add_collector(collect)

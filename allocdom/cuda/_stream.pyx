"""CUDA streams, as queues whose work ends when an event says so."""

import _thread
import threading
import weakref

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock, precise_seconds
from allocdom._core.base.waiting cimport announce_change, deadline_of, sleep_for_change
from allocdom._core.dispatch.call cimport Call, Operand, begin, configure, end, place_of_operand
from allocdom._core.dispatch.gate cimport add_result, run
from allocdom._core.dispatch.queue cimport (
    Queue, Work, active_queues, as_views, check_reach, claim, finish, inherited_failure, start, wait_for,
)
from allocdom._core.dispatch.queued_call cimport Task
from allocdom._core.memory.places cimport find_place
from allocdom._core.memory.pool cimport pending_work_hooks
from allocdom._core.ownership.allocation cimport PENDING
from allocdom._core.ownership.leases cimport new_lease
from allocdom._core.ownership.view cimport View, layout_of, view_of
from allocdom.cuda._driver cimport NOT_READY, Context, Function, may_call_driver
from allocdom.cuda._region cimport region_of

from allocdom.cuda._driver import context_of, driver, retry_postponed
from allocdom.cuda._handles import context_of_stream, identify, refuse_capture
from allocdom.cuda._region import Region
from allocdom.errors import CudaError


cdef enum:
    NON_BLOCKING = 1
    NO_TIMING = 2

cdef double SPIN_SECONDS = 300e-6

# By operation: functions that take a Launch, the call's options and its operands' regions.
launchers = {"allocate": lambda *nothing_to_queue: None}

# One lock for all streams, because finishing one's work finishes what it came after on others.
cdef object lock = threading.RLock()
cdef object by_driver_id = weakref.WeakValueDictionary()
cdef dict spare_events = {}  # by device


@cython.final
cdef class Launch:
    """One piece of work on its way to a stream, and what it needs until it ends."""

    cdef readonly Stream stream
    cdef readonly object domain
    cdef readonly list kept
    cdef public object finisher  # runs on the host when the work has ended; may raise its failure
    cdef public object download  # the pageable region that the finisher writes
    cdef public object recorder  # records the event, if the stream is not to
    cdef uint64_t event
    cdef bint watched

    def __cinit__(self, Stream stream, domain):
        self.stream, self.domain, self.kept = stream, domain, []

    def scratch(self, shape, dtype, kind="device"):
        buffer = self.domain.empty(shape, dtype, kind=kind, device=self.stream.device)
        self.kept.append(buffer)
        return Region.of(buffer)


@cython.final
cdef class Job(Work):
    cdef object launcher, domain


@cython.final
cdef class Stream(Queue):
    """A CUDA stream. As a `with` block, it synchronizes at the end.

    >>> with cuda.Stream() as stream:
    ...     on_gpu = buf.to("device", stream=stream)
    """

    cdef readonly uint64_t handle
    cdef readonly Context context
    cdef object owner  # of a wrapped handle
    cdef bint owns_handle, advancing

    def __init__(self, device=0, name=None):
        self.device_place = find_place("device", device)
        self.context = context_of(device)
        self.name = f"cuda-{self.name}" if name is None else str(name)
        with self.context:
            self.handle = driver.cuStreamCreate(NON_BLOCKING)
            self.owns_handle = True
            by_driver_id[device, driver.cuStreamGetId(self.handle)] = self

    def __del__(self):
        if self.owns_handle:
            self.context.destroy(driver.cuStreamDestroy, self.handle)

    @staticmethod
    def wrap(stream, device=None):
        """Our stream for one of torch, CuPy or cuda.core, or for a raw handle. It keeps `stream` alive.

        >>> cuda.Stream.wrap(0).handle  # the legacy stream
        1
        """
        if isinstance(stream, Stream):
            return stream
        handle, own_device = identify(stream)
        cdef Context context = context_of_stream(handle, device if own_device is None else own_device)
        with context:
            refuse_capture(handle)  # Asking a capturing stream for its id would ruin the capture.
            key = context.device, driver.cuStreamGetId(handle)
        cdef Stream wrapper = by_driver_id.get(key)
        if wrapper is None:
            wrapper = Stream.__new__(Stream)
            wrapper.handle, wrapper.context, wrapper.name = handle, context, f"cuda-{handle:#x}"
            wrapper.device_place = find_place("device", context.device)
            wrapper = by_driver_id.setdefault(key, wrapper)
        if not isinstance(stream, int) and not wrapper.owns_handle:
            wrapper.owner = stream
        return wrapper

    @property
    def device(self):
        return self.context.device

    def __cuda_stream__(self):
        return 0, self.handle

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, trace, /):
        self.synchronize()

    def synchronize(self, timeout=None):
        """Waits for all work on the stream, yours too, then raises the oldest failure not yet raised here.

        >>> cuda.Stream().synchronize()
        """
        self.enqueue(None, None)
        Queue.synchronize(self, timeout)

    def enqueue(self, launcher, domain, read=(), write=(), wait=False):
        """Calls `launcher(launch)` to queue work on these buffers, with the stream's context current."""
        cdef Job job = Job()
        job.launcher, job.domain = launcher, domain
        reads, writes = as_views(read, "read"), as_views(write, "write")
        for view in reads + writes:
            check_reach(self, view, None, None)
        with cython.critical_section(bookkeeping_lock):
            claim(job, self, reads, writes, deadline_of(wait))
            start(job)

    def follow(self, View buffer):
        """Marks adopted memory as being written by what is on the stream now, even if it is read-only to us."""
        cdef Layout layout = layout_of(buffer)
        self.enqueue(None, None, (), [view_of(buffer.allocation, &layout, buffer.dtype_id, 0)])

    def refuse_capture(self):
        refuse_capture(self.handle)

    def abandon(self, list launches):
        """After an error: part of the work may be queued, so its memory can go only once the stream is idle."""
        kept = []
        for launch in launches:
            kept += launch.kept
            launch.kept.clear()
        self.keep_until_idle(kept)

    cdef bint wait_to_follow(self, list earlier, double deadline) except -1:
        # Making the GPU wait for a thread that needs the GIL could deadlock, so the caller waits instead.
        cdef Work work
        for work in earlier:
            if not (work.finished or (work.started and isinstance(work.queue, Stream))):
                wait_for(work, INFINITY if work.queue.runs_by_itself() else deadline)
                return True
        return False

    cdef int launch(self, Work work) except -1:
        cdef Launch launch = Launch(self, (<Task>work).domain if isinstance(work, Task) else None)
        cdef Work earlier
        self.advance()
        with self.context, lock:
            refuse_capture(self.handle)
            try:
                for earlier in work.after:
                    if earlier.token is not None:
                        driver.cuStreamWaitEvent(self.handle, (<Launch>earlier.token).event, 0)
                if isinstance(work, Task):
                    launch_task(launch, <Task>work)
                elif isinstance(work, Job) and (<Job>work).launcher is not None:
                    launch.domain = (<Job>work).domain
                    launcher, (<Job>work).launcher = (<Job>work).launcher, None
                    launcher(launch)
                self.record(launch)
            except BaseException:
                launch.kept += [new_lease(view) for view in work.held or ()]
                self.abandon([launch])
                raise
            work.token = launch
        return 0

    cdef int record(self, Launch launch) except -1:
        cdef list spares = spare_events.setdefault(self.context.device, [])
        if not spares:
            spares.append(driver.cuEventCreate(NO_TIMING))
        launch.event = spares[len(spares) - 1]
        if launch.recorder is None:
            driver.cuEventRecord(launch.event, self.handle)
        else:
            launch.recorder(launch.event)
        spares.pop()
        return 0

    cdef void keep_until_idle(self, list keepers) noexcept:
        self.context.destroy(driver.cuStreamSynchronize, self.handle, keep=(self, keepers))

    cdef bint has_ended(self, Work work) except -1:
        """An error is not the end: the work may still run, so it keeps its memory."""
        cdef Function query = driver.cuEventQuery
        self.context.push()
        cdef int status = query.status((<Launch>work.token).event)
        self.context.pop()
        return status != NOT_READY and query.check(status) == 0

    cdef int advance(self) except -1:
        if not (self.unfinished and may_call_driver()):
            return 0
        with lock:
            if self.advancing:
                return 0
            self.advancing = True
            try:
                while self.unfinished and self.has_ended(self.unfinished[0]):
                    conclude(self.unfinished[0])
            finally:
                self.advancing = False
        return 0

    cdef int pause(self, Work work, double seconds) except -1:
        """cuEventSynchronize knows neither time-outs nor Ctrl-C, so after a short spin another thread calls it."""
        cdef Launch launch = work.token
        cdef double give_up = precise_seconds() + min(seconds, SPIN_SECONDS)
        if launch is None:
            return sleep_for_change(seconds)
        while not launch.watched and precise_seconds() < give_up:
            if work.token is None or self.has_ended(work):
                return 0
        if not launch.watched:
            _thread.start_new_thread(watch, (launch,))
            launch.watched = True
        return sleep_for_change(seconds)


def watch(Launch launch):
    try:
        with launch.stream.context:
            driver.cuEventSynchronize(launch.event)
    except CudaError:
        launch.watched = False  # The waiter's next query reports any error that lasts.
    announce_change()


cdef int conclude(Work work) except -1:
    cdef Launch launch = work.token
    cdef Work earlier
    for earlier in work.after:
        earlier.poll()
    error, failure = None, inherited_failure(work)
    if failure is None and launch.finisher is not None:
        try:
            launch.finisher()
        except Exception as caught:
            error = caught.with_traceback(None)  # Its frames lead to whoever happened to notice.
    try:
        finish(work, error, failure)
    finally:
        launch.finisher = None
        launch.kept.clear()
        spare_events[launch.stream.context.device].append(launch.event)
    return 0


cdef int launch_task(Launch launch, Task task) except -1:
    cdef Operand* operand
    cdef int i
    name = <str>task.call.name
    regions = []
    for i in range(task.call.count):
        operand = &task.call.operands[i]
        regions.append(region_of(&operand.layout, operand.dtype_id, place_of_operand(operand)))
    options = task.operation.describe_options(&task.call)
    options["dtype"] = descr_of(task.call.dtype_id)
    launchers[name](launch, options, *regions)
    return 0


cdef bint holds_dropped_memory(Work work) except -1:
    cdef View view
    for view in work.held or ():
        if view.allocation.flags & PENDING:
            return True
    return work.token is not None and len((<Launch>work.token).kept) > 0


cdef list unfinished_work():
    cdef Queue queue
    return [work for queue in list(active_queues) if isinstance(queue, Stream) for work in list(queue.unfinished)]


cdef int run_nothing(Call* call) except -1:
    return 0


def allocate_on(Stream stream, domain, Py_ssize_t nbytes):
    """Device memory that only work on this stream may use, and that may therefore be a pending block."""
    cdef Call call
    begin(&call, "allocate")
    try:
        configure(&call, domain, stream, False)
        call.dtype_id = dtype_id_of("u1")
        result = <object>add_result(&call, call.dtype_id, &nbytes, 1, False, stream.device_place).source
        run(&call, run_nothing, NULL)
        return result
    finally:
        end(&call)


def await_downloads(region):
    """Queued copies into pageable memory reach it only when the host has seen them end."""
    cdef Work work
    for work in unfinished_work():
        download = None if work.token is None else (<Launch>work.token).download
        if download is not None and download.overlaps(region):
            wait_for(work, INFINITY)


def collect(bint wait):
    cdef Queue queue
    try:
        for queue in list(active_queues):
            queue.advance()
        for work in unfinished_work() if wait and may_call_driver() else ():
            if holds_dropped_memory(work):
                wait_for(work, INFINITY)
    except CudaError:
        pass  # The memory stays pending. Whoever uses the stream or its buffers gets the error.


def add_collector(collector):
    """The newest runs first, so that `collect` sees the work that the others queue."""
    pending_work_hooks.insert(0, collector)


add_collector(collect)
add_collector(retry_postponed)

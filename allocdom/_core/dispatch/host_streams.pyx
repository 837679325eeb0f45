"""Host streams: a worker thread, or a queue that runs only when it is told to."""

import _thread
import atexit

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY

from allocdom._core.array.layout cimport Layout, checksum, covers, may_share
from allocdom._core.base.system cimport (
    atomic_add, bookkeeping_lock, current_thread, precise_seconds, sleep_while_equal, wake_sleepers,
)
from allocdom._core.base.waiting cimport deadline_of, waiting
from allocdom._core.dispatch.queue cimport (
    Queue, Work, active_queues, as_views, check_reach, claim, fail_unfinished, finish, inherited_failure, start,
    wait_for,
)
from allocdom._core.ownership.allocation cimport DEBUGGED
from allocdom._core.ownership.leases cimport leased_array, new_lease
from allocdom._core.ownership.view cimport READONLY, View, layout_of, uncounted_view

from allocdom._core.base.loading import load
from allocdom._core.base.new_threads import set_up_worker
from allocdom._core.ownership.failed_writes import report_uncollected
from allocdom.errors import BusyError, CorruptionError

cnp.import_array()

cdef double IDLE_SECONDS = 1  # a worker with nothing to do ends, so a dropped stream needs no finalizer


cdef View covering(View view, list views):
    """One of the views that has all of this one's bytes, or None."""
    cdef Layout inner = layout_of(view), outer
    cdef View other
    for other in views:
        outer = layout_of(other)
        if covers(&outer, &inner):
            return other
    return None


cdef bint is_writable(View view, list writes) except -1:
    return not view.flags & READONLY and covering(view, writes) is not None


cdef bint is_checked_input(View view, list writes) noexcept:
    cdef Layout layout = layout_of(view), written
    if not view.allocation.flags & DEBUGGED:
        return False
    for other in writes:
        written = layout_of(other)
        if may_share(&written, &layout):
            return False
    return True


cdef list checksums(list views):
    cdef Layout layout
    sums = []
    for view in views:
        layout = layout_of(view)
        sums.append(checksum(&layout))
    return sums


@cython.final
cdef class Submission(Work):
    cdef object function, future, result
    cdef list arguments

    cdef int execute(self) except -1:
        cdef list arguments = [
            leased_array(new_lease(item), is_writable(item, self.writes)) if isinstance(item, View) else item
            for item in self.arguments
        ]
        inputs = [view for view in self.reads if is_checked_input(view, self.writes)]
        sums = checksums(inputs)
        try:
            self.result = self.function(*arguments)
            if checksums(inputs) != sums:
                raise CorruptionError(f"{self.function!r} changed a buffer that was not listed in write=")
        finally:
            for given, array in zip(self.arguments, arguments):
                if given is not array:
                    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
            self.function = self.arguments = None
        return 0

    cdef int deliver(self, object error) except -1:
        future, result = self.future, self.result
        self.function = self.arguments = self.future = self.result = None
        if future is not None:
            future.failure = self.failure
            future.set_result(result) if error is None else future.set_exception(error)
        return 0


cdef class HostQueue(Queue):
    def __init__(self, name=None):
        if name is not None:
            self.name = str(name)

    def submit(self, fn, /, *args, read=(), write=(), wait=False):
        """Queues `fn(*args)`, with buffers replaced by ndarrays, and returns a future.

        Parameters
        ----------
        fn : callable
        *args
            A buffer is writable if it lies in one of `write`. Any other buffer is read.
        read, write : buffers
            What the work uses. They stay busy until it ends.

        Raises
        ------
        MappedError
            If a guard or an export is in the way.
        NotHostAccessibleError
            If a buffer is device memory.

        Examples
        --------
        >>> ad.Stream().submit(np.trace, buf).result()
        np.float64(7.0)
        """
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {type(fn).__name__}")
        cdef list reads = as_views(read, "read"), writes = as_views(write, "write")
        cdef View view, outer
        for view in as_views([item for item in args if isinstance(item, View)], "args"):
            listed = writes if is_writable(view, writes) else reads
            outer = covering(view, listed)
            if outer is None or outer.allocation != view.allocation:  # Each allocation must keep its memory.
                listed.append(view)
        for view in reads + writes:
            check_reach(self, view, None, None)
        cdef Submission work = Submission()
        work.function = fn
        work.arguments = [uncounted_view(item) if isinstance(item, View) else item for item in args]
        work.future = future = load("allocdom._core.dispatch.futures").WorkFuture()
        future.set_running_or_notify_cancel()  # Later work counts on it, so it cannot be cancelled.
        with cython.critical_section(bookkeeping_lock):
            claim(work, self, reads, writes, deadline_of(wait))
            start(work)
        return future

    cdef object run_next(self):
        """Runs the oldest work, and returns its own error."""
        cdef Work work = self.unfinished[0]
        failure = error = None
        self.runner = current_thread()
        try:
            for earlier in work.after:
                wait_for(earlier, INFINITY)
            failure = inherited_failure(work)
            if failure is None:
                work.execute()
        except BaseException as caught:
            error = caught
        try:
            finish(work, error, failure)
        finally:
            self.runner = 0
        return error

    cdef int leave_behind(self) except -1:
        cdef Work work
        for work in self.unfinished:
            if isinstance(work, Submission):
                (<Submission>work).future = None  # A thread that is gone may hold its lock.
        self.runner = 0
        return Queue.leave_behind(self)


@cython.final
cdef class Stream(HostQueue):
    """A host thread that runs queued work in order. As a `with` block, it synchronizes at the end.

    Parameters
    ----------
    name : str, optional
        Shown in messages and traces.

    Examples
    --------
    >>> with ad.Stream() as stream:
    ...     buf.fill(1, stream=stream)
    """

    cdef int launches
    cdef int worker_forks
    cdef bint has_worker, is_asleep

    cdef int launch(self, Work work) except -1:
        if not self.has_worker or self.worker_forks != waiting.forks:
            # Unlike threading.Thread.start, this cannot be interrupted halfway.
            _thread.start_new_thread(serve, (self,))
            self.has_worker, self.worker_forks = True, waiting.forks
        elif self.is_asleep:
            self.is_asleep = False
            atomic_add(&self.launches, 1)
            wake_sleepers(&self.launches)
        return 0

    cdef bint await_work(self) except -1:
        cdef double deadline = precise_seconds() + IDLE_SECONDS
        cdef int seen
        with cython.critical_section(bookkeeping_lock):
            while not self.unfinished and precise_seconds() < deadline:
                seen, self.is_asleep = self.launches, True
                with nogil:
                    sleep_while_equal(&self.launches, seen, IDLE_SECONDS)
            self.is_asleep = False
            self.has_worker = len(self.unfinished) > 0
            return self.has_worker

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback, /):
        self.synchronize()


def serve(Stream stream):
    try:
        while stream.await_work():
            set_up_worker()
            stream.run_next()
    except BaseException:
        stream.has_worker = False
        fail_unfinished(stream, "the stream's worker thread failed")
        raise


cdef bint is_stalled(Work work) except -1:
    """Whether the work waits, however indirectly, for a manual stream or for this thread."""
    cdef Work other
    cdef list unseen = [work]
    cdef set seen = set()
    while unseen:
        work = unseen.pop()
        if work.finished or work in seen:
            continue
        if not work.queue.runs_by_itself() or work.needs_this_thread():
            return True
        for other in list(work.queue.unfinished):
            if other not in seen:
                seen.add(other)
                unseen += other.after
            if other is work:
                break
    return False


@cython.final
cdef class ManualStream(HostQueue):
    """A stream for tests. It runs nothing until `step()` or `complete()`, and then on the calling thread.

    Parameters
    ----------
    name : str, optional
        Shown in messages and traces.

    Examples
    --------
    >>> stream = ad.testing.ManualStream()
    >>> buf.fill(1, stream=stream)
    >>> buf.busy, stream.complete(), buf.busy
    (True, 1, False)
    """

    cdef int launch(self, Work work) except -1:
        return 0

    cdef bint runs_by_itself(self) noexcept:
        return False

    cdef int leave_behind(self) except -1:
        return 0 if self.runner in (0, current_thread()) else HostQueue.leave_behind(self)

    cdef bint can_run(self) except -1:
        if self.runner or not self.unfinished:
            return False
        return not any([is_stalled(earlier) for earlier in (<Work>self.unfinished[0]).after])

    def step(self):
        """Runs the oldest work. Returns False if there is none, or if it comes after another manual stream's.

        Examples
        --------
        >>> ad.testing.ManualStream().step()
        False
        """
        cdef Work work
        while self.can_run() and not self.runner:
            work = self.unfinished[0]
            error = self.run_next()
            if isinstance(error, KeyboardInterrupt):
                raise error
            if work.ticket:  # The start of a `use` block has none, and is no step of its own.
                return True
        return False

    def forget_failures(self):
        """Drops the failures that `synchronize` has yet to raise.

        Examples
        --------
        >>> ad.testing.ManualStream().forget_failures()
        """
        while self.errors:
            self.errors.pop()[1].collect()

    def complete(self):
        """Runs all the work that can run, and returns the number of steps.

        Examples
        --------
        >>> ad.testing.ManualStream().complete()
        0
        """
        cdef Py_ssize_t steps = 0
        while self.step():
            steps += 1
        return steps

    def synchronize(self, timeout=None):
        """Completes the work, then raises the oldest failure not yet raised here.

        Parameters
        ----------
        timeout : float, optional
            Seconds to wait for work that another thread is stepping.

        Raises
        ------
        BusyError
            If the work comes after another manual stream's, or the time runs out.

        Examples
        --------
        >>> ad.testing.ManualStream().synchronize()
        """
        self.complete()
        if self.unfinished and not self.runner:
            message = f"stream {self.name!r} comes after work on another manual stream: complete that one first"
            raise BusyError(message, holder=self.name)
        Queue.synchronize(self, timeout)


cdef Work next_to_drain():
    cdef Queue queue
    for queue in list(active_queues):
        if isinstance(queue, ManualStream) and not queue.runner:
            fail_unfinished(queue, "the interpreter exited before this work was stepped")
    for queue in list(active_queues):
        work = queue.newest()
        if work is not None and isinstance(queue, Stream) and not is_stalled(work):
            return work
    return None


def drain_streams(last_drain=None):
    """Lets queued work finish, and the work that it queues, so that no worker is in a library that is unloaded."""
    while (work := next_to_drain()) is not None:
        wait_for(work, INFINITY)


class LastDrain:
    """`atexit` drops its arguments after the last handler, and so after any work that other handlers have queued."""

    def __del__(self):
        drain_streams()
        report_uncollected()


atexit.register(drain_streams, LastDrain())

"""A team of worker threads for large jobs. They start on first need, and again after a fork."""

import contextlib
import operator
import os

from cpython.exc cimport PyErr_CheckSignals

from allocdom._core.base.system cimport (
    atomic_add, atomic_get, atomic_set, atomic_swap, call_in_forked_child, cpu_relax, precise_seconds,
    sleep_while_equal, start_thread, thread_workspace, wake_sleepers,
)

from allocdom._core.base.container import usable_cores

cdef extern from "<fenv.h>" nogil:
    enum: FE_INVALID, FE_OVERFLOW
    int feclearexcept(int flags)
    int feraiseexcept(int flags)
    int fetestexcept(int flags)

cdef extern from *:
    """
    /* By this, threadpoolctl tells this library from others with the same file name. */
    __attribute__((visibility("default"))) int allocdom_threads = 0;
    """

cdef enum:
    MOST_SHARES = 64

cdef struct Share:
    int next_chunk
    int padding[15]  # to a cache line

cdef struct Team:
    int taken     # by one caller at a time; others work alone
    int workers   # that have been started
    int members   # of the open job, the caller included; later workers sit it out
    int sleepers
    int job       # counts up; odd while a job is open
    int inside    # workers that may be looking at the job
    int overflowed, invalid  # floating-point flags that workers raised, which the caller takes over
    int share_count
    int chunks_each
    Py_ssize_t chunk_items
    Py_ssize_t start, stop
    Body body
    void* context
    Share shares[MOST_SHARES]

cdef double RELEASE_GIL_NANOSECONDS = 20e3  # below this, taking the GIL back may cost more than the job
cdef double SHARE_NANOSECONDS = 12e3
cdef double CHUNK_NANOSECONDS = 3e3
# A long job runs in stages, and Ctrl-C is seen between them. The first goes by a guess, so it is shorter.
cdef double FIRST_STAGE_NANOSECONDS = 8e6, STAGE_SECONDS = 0.03
cdef double SPIN_SECONDS = 100e-6

cdef Team team
cdef int cores = usable_cores()


cdef int requested_threads() except -1:
    """OMP_NUM_THREADS, which may list a number for each level of nesting. 0 if it gives none."""
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(first), 1024) if first.isdecimal() else 0


team_size = min(cores, requested_threads() or cores)


def get_num_threads():
    """How many threads, the caller's included, share a large job.

    At first it is the number of cores that the process and its container may use, or `OMP_NUM_THREADS` if that is less.

    Examples
    --------
    >>> ad.get_num_threads() >= 1
    True
    """
    return team_size


def set_num_threads(count):
    """Sets how many threads share a large job, for the whole process. It uses no more than there are cores.

    `threadpoolctl.threadpool_limits` does the same for a `with` block, and limits BLAS too.

    Parameters
    ----------
    count : int
        The number of threads, the caller's included.

    Raises
    ------
    ValueError
        If `count` is less than 1.

    Examples
    --------
    >>> ad.set_num_threads(ad.get_num_threads())
    """
    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    atomic_set(&team_size, min(operator.index(count), cores))


with contextlib.suppress(ImportError):  # Nobody can call it if it is not installed.
    import threadpoolctl

    class ThreadController(threadpoolctl.LibController):
        user_api, internal_api = "blas", "allocdom"
        filename_prefixes, check_symbols = ("threads.cpython",), ("allocdom_threads",)

        def get_num_threads(self):
            return team_size

        def set_num_threads(self, num_threads):
            set_num_threads(num_threads if num_threads > 0 else cores)

        def get_version(self):
            return None

    threadpoolctl.register(ThreadController)


cdef void forget_workers() noexcept nogil:
    team.taken = team.workers = team.sleepers = team.job = team.inside = 0


call_in_forked_child(forget_workers)


cdef void take_chunks(int member, void* workspace) noexcept nogil:
    """Its own share first, which an earlier job may have left in its cache, and then what others have not reached."""
    cdef Py_ssize_t start
    cdef int turn, share, chunk
    for turn in range(team.share_count):
        share = (member + turn) % team.share_count
        while True:
            chunk = atomic_add(&team.shares[share].next_chunk, 1)
            start = team.start + (<Py_ssize_t>share * team.chunks_each + chunk) * team.chunk_items
            if chunk >= team.chunks_each or start >= team.stop:
                break
            team.body(team.context, start, min(start + team.chunk_items, team.stop), workspace)


cdef void await_change(int* word, int seen) noexcept nogil:
    """Spins at first, because jobs tend to come in runs and a wake-up takes longer than many of them."""
    cdef double give_up = precise_seconds() + SPIN_SECONDS
    while atomic_get(word) == seen:
        cpu_relax()
        if precise_seconds() > give_up:
            atomic_add(&team.sleepers, 1)
            sleep_while_equal(word, seen, 3600)
            atomic_add(&team.sleepers, -1)


cdef inline void wake(int* word) noexcept nogil:
    if atomic_get(&team.sleepers):
        wake_sleepers(word)


cdef inline void hand_over_flags() noexcept nogil:
    cdef int raised = fetestexcept(FE_OVERFLOW | FE_INVALID)
    if raised:
        atomic_add(&team.overflowed, raised & FE_OVERFLOW != 0)
        atomic_add(&team.invalid, raised & FE_INVALID != 0)
        feclearexcept(raised)


cdef void* serve(void* member) noexcept nogil:
    cdef void* workspace = thread_workspace(WORKSPACE_BYTES)
    cdef int job
    feclearexcept(FE_OVERFLOW | FE_INVALID)  # A new thread starts with its maker's.
    while workspace:
        job = atomic_get(&team.job)
        if job & 1:
            atomic_add(&team.inside, 1)
            if atomic_get(&team.job) == job and <Py_ssize_t>member < team.members:
                take_chunks(<Py_ssize_t>member, workspace)
                hand_over_flags()
            if atomic_add(&team.inside, -1) == 1:
                wake(&team.inside)
        await_change(&team.job, job)
    return NULL


cdef void share(
    Body body, void* context, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t chunk_items, void* workspace
) noexcept nogil:
    cdef int i
    team.members = atomic_get(&team_size)
    while team.workers < team.members - 1 and start_thread(serve, <void*><Py_ssize_t>(team.workers + 1)):
        team.workers += 1
    team.body, team.context, team.start, team.stop, team.chunk_items = body, context, start, stop, chunk_items
    team.share_count = min(team.members, MOST_SHARES)
    team.chunks_each = (stop - start - 1) // (chunk_items * team.share_count) + 1
    for i in range(team.share_count):
        team.shares[i].next_chunk = 0
    atomic_add(&team.job, 1)
    wake(&team.job)
    take_chunks(0, workspace)
    # Closing the job means that a worker which is slow to wake is never waited for.
    atomic_add(&team.job, 1)
    cdef int inside = atomic_get(&team.inside)
    while inside:
        await_change(&team.inside, inside)
        inside = atomic_get(&team.inside)
    if team.overflowed or team.invalid:
        feraiseexcept((FE_OVERFLOW if team.overflowed else 0) | (FE_INVALID if team.invalid else 0))
        team.overflowed = team.invalid = 0


cdef void spread_range(
    Body body, void* context, Py_ssize_t start, Py_ssize_t stop, double item_nanoseconds, Py_ssize_t multiple,
    void* workspace,
) noexcept nogil:
    cdef Py_ssize_t count = stop - start, chunk_items
    if multiple == ONE_THREAD or count <= multiple or count * item_nanoseconds < SHARE_NANOSECONDS or team_size == 1:
        body(context, start, stop, workspace)
    elif atomic_swap(&team.taken, 1):
        body(context, start, stop, workspace)
    else:
        chunk_items = max(<Py_ssize_t>(CHUNK_NANOSECONDS / item_nanoseconds), count // (8 * team_size), 1)
        share(body, context, start, stop, (chunk_items + multiple - 1) // multiple * multiple, workspace)
        atomic_set(&team.taken, 0)


cdef void spread(
    Body body, void* context, Py_ssize_t count, double item_nanoseconds, Py_ssize_t multiple, void* workspace
) noexcept nogil:
    """`run_items` from inside a kernel, which lends its workspace. Inside a shared job, it works alone."""
    spread_range(body, context, 0, count, item_nanoseconds, multiple, workspace)


cdef int run_in_stages(
    Body body, void* context, Py_ssize_t count, double item_nanoseconds, Py_ssize_t multiple, void* workspace
) except -1:
    cdef Py_ssize_t unit = max(multiple * team_size, 1), start = 0, stop
    cdef double items = FIRST_STAGE_NANOSECONDS / item_nanoseconds, began
    while start < count:
        stop = min(start + (<Py_ssize_t>min(items, <double>count) // unit + 1) * unit, count)
        with nogil:
            began = precise_seconds()
            spread_range(body, context, start, stop, item_nanoseconds, multiple, workspace)
            items = (stop - start) * min(STAGE_SECONDS / (precise_seconds() - began), 8.0)
        start = stop
        PyErr_CheckSignals()
    return 0


cdef int run_items(
    Body body, void* context, Py_ssize_t count, double item_nanoseconds, Py_ssize_t multiple, bint interruptible
) except -1:
    """Runs `body` over [0, count), in chunks that are multiples of `multiple`, on the threads that pay."""
    cdef void* workspace = thread_workspace(WORKSPACE_BYTES)
    if workspace == NULL:
        raise MemoryError("no memory is left for this thread's workspace")
    if count * item_nanoseconds < RELEASE_GIL_NANOSECONDS:
        spread_range(body, context, 0, count, item_nanoseconds, multiple, workspace)
    elif interruptible and count * item_nanoseconds > FIRST_STAGE_NANOSECONDS:
        run_in_stages(body, context, count, item_nanoseconds, multiple, workspace)
    else:
        with nogil:
            spread_range(body, context, 0, count, item_nanoseconds, multiple, workspace)
    return 0

"""The access rules: which holds conflict, and what happens when they do."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdlib cimport labs

from allocdom._core.allocation cimport (
    EXPORT_READ, EXPORT_WRITE, HOST_READ, HOST_WRITE, NUMPY_OWNED, STREAM_READ, STREAM_WRITE, settle,
)
from allocdom._core.budget cimport count_refusal, trace_refusal
from allocdom._core.layout cimport as_tuple, may_share, width_modulo
from allocdom._core.sites cimport site_name
from allocdom._core.system cimport (
    atomic_add, atomic_get, books, call_in_forked_child, precise_seconds, sleep_while_equal, wake_sleepers,
)
from allocdom._core.tree cimport find_overlap, first_from
from allocdom._core.view cimport check_not_freed, describe, owner_of

from allocdom._core import damage
from allocdom.errors import BusyError, MappedError, NotHostAccessibleError


cdef struct Search:
    Layout* layout
    HoldVisitor accept
    void* context

cdef uint64_t FOLDED = 1ULL << (BAND_SHIFT - 1)  # above any address
cdef double LONGEST_SLEEP = 0.05  # a signal may land on another thread, which does not wake this one

cdef Waiting waiting_state
waiting = &waiting_state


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


cdef class Locker:
    """Extends holds on shared memory to other processes."""

    cdef bint lock(self, Hold* hold) except -1:
        raise NotImplementedError

    cdef void unlock(self, Hold* hold) noexcept:
        pass


cdef class Vigil:
    """What debug domains add to accesses. vigilance.pyx has the methods' bodies."""

    cdef int watch(self, Hold* hold) except -1:
        raise NotImplementedError

    cdef object verify(self, Hold* hold):
        raise NotImplementedError

    cdef void report(self, Owner owner, object error) noexcept:
        pass

    cdef int note_array(self, View view, object array) except -1:
        raise NotImplementedError

    cdef int check_kept_arrays(self, View view, Layout* layout, object role, Owner acting) except -1:
        raise NotImplementedError


cdef Locker locker = None
vigil = None


cdef void set_locker(Locker new_locker) noexcept:
    global locker
    locker = new_locker


cdef void set_vigil(Vigil new_vigil) noexcept:
    global vigil
    vigil = new_vigil


cdef Py_ssize_t lock_all(Hold* holds, Py_ssize_t count) except -2:
    """All or none, so that two processes cannot wait for each other. Returns the one that failed, or -1."""
    cdef Py_ssize_t i, j
    cdef Hold* hold
    for i in range(count):
        hold = &holds[i]
        if hold.allocation != NULL and hold.allocation.flags & SHARED and not locker.lock(hold):
            for j in range(i):
                if holds[j].allocation and holds[j].locked:
                    locker.unlock(&holds[j])
            return i
    return -1


cdef Py_ssize_t secure(Hold* holds, Py_ssize_t count, double deadline) except -2:
    """Follows `take_hold`. Returns a hold that another process blocks, or -1."""
    cdef double pause = 1e-4
    cdef Py_ssize_t blocked = lock_all(holds, count), i
    cdef Hold* hold
    while blocked >= 0:
        if precise_seconds() >= deadline:
            return blocked
        sleep_for_change(pause)  # The kernel's own wait knows no time-out.
        pause = min(2 * pause, 0.005)
        blocked = lock_all(holds, count)
    for i in range(count):
        hold = &holds[i]
        if hold.allocation and hold.locked and access_of(hold) in (EXPORT_READ, EXPORT_WRITE):
            locker.unlock(hold)  # An export makes the checks, and then blocks no host.
        if hold.allocation and hold.allocation.flags & DEBUGGED:
            vigil.watch(hold)
    return -1


cdef int refuse_other_process(View view, object role, Owner acting) except -1:
    problem = "is held by another process. Pass wait=True to wait for it."
    raise refusal(MappedError, view, role, acting, problem, {"holder": "another process"})


cdef void drop_watched_hold(Hold* hold) noexcept:
    owner = <Owner>hold.allocation.domain
    error = vigil.verify(hold) if hold.summed else None
    if hold.locked:
        locker.unlock(hold)
    drop_hold(hold)
    if error is not None:
        vigil.report(owner, error)


cdef str place_of_hold(Hold* hold):
    return f" at {site_name(hold.site)}" if hold.site else ""


cdef str describe_holder(Hold* hold):
    cdef Access access = access_of(hold)
    holder = f"stream {(<Event>hold.holder).stream_name()!r}" if access >= STREAM_READ else <str>hold.holder
    return f"{holder} ({'writing' if access & 1 else 'reading'}){place_of_hold(hold)}"


cdef int conflicts_of(Access wanted) noexcept:
    """The access table. One stream's work never refuses another's: it is ordered after it."""
    if wanted == HOST_READ:
        return 1 << HOST_WRITE | 1 << STREAM_WRITE
    if wanted == HOST_WRITE:
        return 1 << HOST_READ | 1 << HOST_WRITE | 1 << STREAM_READ | 1 << STREAM_WRITE
    if wanted == STREAM_READ:
        return 1 << HOST_WRITE | 1 << EXPORT_WRITE
    return 1 << HOST_READ | 1 << HOST_WRITE | 1 << EXPORT_READ | 1 << EXPORT_WRITE


cdef inline bint is_orphan(Hold* hold) noexcept:
    """Whether its thread was left behind by a fork."""
    return access_of(hold) <= HOST_WRITE and hold.forks != waiting.forks and hold.thread != waiting.survivor


cdef bint matches(Node* node, void* context) noexcept:
    cdef Search* search = <Search*>context
    cdef Hold* hold = <Hold*>node
    return may_share(&hold.layout, search.layout) and (search.accept == NULL or search.accept(hold, search.context))


cdef bint fold(Layout* layout, uint64_t period, uint64_t* low, uint64_t* high) noexcept:
    """Turns a span into the part of each period that the layout keeps to, if there is such a part.

    The columns of a matrix all span each other, so only by this part can many holds on them be told apart quickly.
    """
    cdef uint64_t start = low[0] % period, end = start + width_modulo(layout, period)
    low[0], high[0] = FOLDED | (start if end <= period else 0), FOLDED | min(end, period)
    return end <= period


cdef void join_holds(Hold* hold, uint64_t band, uint64_t low, uint64_t high) noexcept:
    cdef Hold* root = <Hold*>hold.allocation.holds
    cdef uint64_t start = low, end = high
    cdef int axis
    if root.node.left == root.node.right and not root.node.key & FOLDED:  # Alone, it does not depend on the period.
        root.period = 0
        for axis in range(hold.layout.ndim):
            if hold.layout.shape[axis] > 1:
                root.period = max(root.period, <uint64_t>labs(hold.layout.strides[axis]))
    hold.period = root.period
    if hold.period and high - low > hold.period and fold(&hold.layout, hold.period, &start, &end):
        if end - start < hold.period:
            low, high = start, end
    insert(&hold.allocation.holds, &hold.node, band | low, band | high)


cdef Hold* search_bands(Allocation* allocation, int accesses, uint64_t low, uint64_t high, Search* search) noexcept:
    cdef uint64_t access
    cdef Node* found = NULL
    for access in range(<uint64_t>STREAM_WRITE + 1):
        if accesses >> access & 1 and found == NULL:
            found = find_overlap(
                allocation.holds, access << BAND_SHIFT | low, access << BAND_SHIFT | high, matches, search
            )
    return <Hold*>found


cdef Hold* find_hold(Allocation* allocation, Layout* layout, int accesses, HoldVisitor accept, void* context) noexcept:
    """A hold, of one of the set of `accesses`, that may share a byte with the layout and that `accept` takes."""
    cdef Search search = Search(layout, accept, context)
    cdef uint64_t low, high
    if allocation.holds == NULL or not extent(layout, &low, &high):
        return NULL
    cdef Hold* found = search_bands(allocation, accesses, low, high, &search)
    if found == NULL and (<Hold*>allocation.holds).period:
        fold(layout, (<Hold*>allocation.holds).period, &low, &high)
        found = search_bands(allocation, accesses, low, high, &search)
    return found


cdef void announce_change() noexcept:
    atomic_add(&waiting.changes, 1)
    wake_sleepers(&waiting.changes)


cdef int sleep_for_change(double seconds) except -1:
    """Sleeps until some hold is dropped or some work ends. The caller has just seen a reason to, under `books`."""
    cdef int seen = atomic_get(&waiting.changes)
    atomic_add(&waiting.sleepers, 1)
    with nogil:
        sleep_while_equal(&waiting.changes, seen, min(seconds, LONGEST_SLEEP))
    atomic_add(&waiting.sleepers, -1)
    return PyErr_CheckSignals()


cdef object refusal(type error, View view, object role, Owner acting, str problem, dict facts):
    if acting is None:
        acting = owner_of(view)
    count_refusal(&acting.ledger)
    trace_refusal(acting, view.allocation.id, view.allocation.nbytes, error.__name__)
    return error(
        f"{describe(view, role)} {problem}", operand=role, allocation_id=view.allocation.id, domain=acting, **facts
    )


cdef object mapped_refusal(View view, Hold* hold, object role, Owner acting, bint can_wait):
    cdef Access access = access_of(hold)
    cdef bint own = hold.thread == current_thread()
    holder = <str>hold.holder + place_of_hold(hold)
    if access >= EXPORT_READ:
        advice = "Drop the exported array, memoryview or tensor first."
    else:
        holder += " on this thread" if own else " on another thread"
        advice = "Leave that block first." if own or not can_wait else "Pass wait=True to wait for it."
    verb = "writing" if access in (HOST_WRITE, EXPORT_WRITE) else "reading"
    return refusal(MappedError, view, role, acting, f"is mapped for {verb} by {holder}. {advice}", {"holder": holder})


cdef bint meet_obstacle(View view, Layout* layout, int accesses, object role, Owner acting, double deadline) except -1:
    check_not_freed(view, role)
    cdef Hold* hold = find_hold(view.allocation, layout, accesses, NULL, NULL)
    if hold == NULL:
        if view.allocation.flags & DEBUGGED and accesses & 1 << HOST_READ:  # A write is wanted.
            vigil.check_kept_arrays(view, layout, role, acting)
            # That ran Python code, so look again.
            return view.allocation.buffers == 0 or find_hold(view.allocation, layout, accesses, NULL, NULL) != NULL
        return False
    cdef Access access = access_of(hold)
    cdef double left = deadline - precise_seconds() if deadline else 0
    if is_orphan(hold):
        drop_hold(hold)
    elif access >= STREAM_READ:
        meet_event(view, <Event>hold.holder, access, place_of_hold(hold), role, acting, left)
    elif left > 0 and access <= HOST_WRITE and hold.thread != current_thread():
        sleep_for_change(left)
    else:
        raise mapped_refusal(view, hold, role, acting, True)
    return True


cdef int meet_event(
    View view, Event event, Access access, str queued, object role, Owner acting, double left
) except -1:
    if event.poll():
        return 0
    cdef bint own = event.needs_this_thread()
    if left > 0 and not own:
        return event.pause(left)
    holder = event.stream_name()
    verb = "written" if access == STREAM_WRITE else "read"
    advice = "This thread has to finish that work first." if own else "Pass wait=True, or synchronize the stream."
    problem = f"is being {verb} by stream {holder!r}{queued and ', for work queued' + queued}. {advice}"
    raise refusal(BusyError, view, role, acting, problem, {"holder": holder})


cdef int refuse_mapping(View view, bint writing, object role, Owner acting) except -1:
    check_not_freed(view, role)
    if view.allocation.flags & DEVICE_ONLY:
        problem = "is device memory, which the host cannot map. Pass a CUDA stream=, or copy it with to('host')."
        raise refusal(NotHostAccessibleError, view, role, acting, problem, {})
    return refuse_read_only(view, role)


cdef int refuse_read_only(View view, object role) except -1:
    raise ValueError(f"{describe(view, role)} is read-only. Write to a copy() of it.")


cdef int free_allocation(View view) except -1:
    cdef Allocation* allocation = view.allocation
    cdef Hold* hold = <Hold*>first_from(allocation.holds, 0)
    while hold and access_of(hold) <= HOST_WRITE:
        if not is_orphan(hold):
            raise mapped_refusal(view, hold, None, None, False)
        drop_hold(hold)
        hold = <Hold*>first_from(allocation.holds, 0)
    allocation.buffers = 0
    allocation.flags &= ~NUMPY_OWNED
    settle(allocation)
    return 0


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


cdef object footprint(Layout* layout):
    return damage.Footprint(
        <size_t>layout.data, as_tuple(layout.shape, layout.ndim), as_tuple(layout.strides, layout.ndim),
        layout.itemsize,
    )


cdef object failure_in(View view, Layout* layout):
    return damage.find(view.allocation.id, footprint(layout)) if view.allocation.flags & DAMAGED else None


cdef int record_write(View view, Layout* layout, object failure) except -1:
    if failure is not None:
        with cython.critical_section(books):
            view.allocation.flags |= DAMAGED
    if view.allocation.flags & DAMAGED:
        damage.record(view.allocation.id, footprint(layout), failure)
    return 0

"""Holds: who is using which bytes of an allocation. access.pyx says which of them conflict."""

from libc.stdlib cimport labs

from allocdom._core.array.layout cimport may_share, width_modulo
from allocdom._core.base.call_sites cimport site_name
from allocdom._core.base.interval_tree cimport find_overlap
from allocdom._core.base.system cimport precise_seconds
from allocdom._core.base.waiting cimport Event, Waiter, sleep_for_change
from allocdom._core.ownership.address_index cimport find_adopted
from allocdom._core.ownership.allocation cimport EXPORT_READ, EXPORT_WRITE, STREAM_READ, STREAM_WRITE, borrowed_place


cdef struct Search:
    Layout* layout
    uint64_t low, high  # the addresses that it spans
    int accesses
    HoldVisitor accept
    void* context
    Hold* found

cdef uint64_t FOLDED = 1ULL << (BAND_SHIFT - 1)  # above any address


cdef class LockingPlace(Place):
    """The place of SHARED memory, which extends holds to other processes."""

    cdef bint lock(self, Hold* hold) except -1:
        raise NotImplementedError

    cdef void unlock(self, Hold* hold) noexcept:
        pass


cdef class DebugHooks:
    """What debug domains add to accesses. debug/access_checks.pyx has the methods' bodies."""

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


debug_hooks = None


cdef void set_debug_hooks(DebugHooks hooks) noexcept:
    global debug_hooks
    debug_hooks = hooks


cdef inline LockingPlace locker_of(Hold* hold):
    return <LockingPlace>borrowed_place(hold.allocation)


cdef Py_ssize_t lock_all(Hold* holds, Py_ssize_t count) except -2:
    """All or none, so that two processes cannot wait for each other. Returns the one that failed, or -1."""
    cdef Py_ssize_t i, j
    cdef Hold* hold
    for i in range(count):
        hold = &holds[i]
        if hold.allocation != NULL and hold.allocation.flags & SHARED and not locker_of(hold).lock(hold):
            for j in range(i):
                if holds[j].allocation and holds[j].locked:
                    locker_of(&holds[j]).unlock(&holds[j])
            return i
    return -1


cdef Py_ssize_t secure(Hold* holds, Py_ssize_t count, double deadline) except -2:
    """Locks shared memory and starts debug checks. Returns a hold that another process blocks, or -1."""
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
            locker_of(hold).unlock(hold)  # An export makes the checks, and then blocks no host.
        if debug_hooks is not None and hold.allocation != NULL and hold.allocation.flags & (DEBUGGED | OVERLAPPING):
            debug_hooks.watch(hold)
        if hold.allocation and hold.allocation.flags & LENT:
            (<Place>borrowed_place(hold.allocation)).follow_consumers(hold.allocation.id, <object>hold.holder)
    return -1


cdef void drop_watched_hold(Hold* hold) noexcept:
    owner = <Owner>hold.allocation.domain
    error = debug_hooks.verify(hold) if hold.summed else None
    if hold.locked:
        locker_of(hold).unlock(hold)
    drop_hold(hold)
    if error is not None:
        debug_hooks.report(owner, error)


cdef bint tell_waiter(Hold* hold, void* unused) noexcept:
    (<Waiter>hold.holder).reconsider()
    return False


cdef void tell_waiters(Hold* hold) noexcept:
    """Those who wait for any of the bytes that it has let go of."""
    find_hold(hold.allocation, &hold.layout, WAITERS, tell_waiter, NULL)


cdef str place_of_hold(Hold* hold):
    return f" at {site_name(hold.site)}" if hold.site else ""


cdef str describe_holder(Hold* hold):
    cdef Access access = access_of(hold)
    if 1 << access & WAITERS:
        return f"a waiter (to {'write' if access & 1 else 'read'})"
    holder = f"stream {(<Event>hold.holder).stream_name()!r}" if access >= STREAM_READ else <str>hold.holder
    return f"{holder} ({'writing' if access & 1 else 'reading'}){place_of_hold(hold)}"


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


cdef uint64_t best_period(Layout* layout) noexcept:
    """The stride of which the layout keeps to the smallest part, or 0."""
    cdef uint64_t best = 0, period
    cdef double least = 1, part
    cdef int axis
    for axis in range(layout.ndim):
        period = labs(layout.strides[axis])
        if layout.shape[axis] > 1 and period:
            part = <double>width_modulo(layout, period) / period
            if part < least:
                best, least = period, part
    return best


cdef void join_holds(Hold* hold, uint64_t band, uint64_t low, uint64_t high) noexcept:
    cdef Hold* root = <Hold*>hold.allocation.holds
    cdef uint64_t start = low, end = high
    if root.node.left == root.node.right and not root.node.key & FOLDED:  # Alone, it does not depend on the period.
        root.period = best_period(&hold.layout)
    hold.period = root.period
    if hold.period and high - low > hold.period and fold(&hold.layout, hold.period, &start, &end):
        if end - start < hold.period:
            low, high = start, end
    insert(&hold.allocation.holds, &hold.node, band | low, band | high)


cdef bint search_bands(Node* holds, uint64_t low, uint64_t high, Search* search) noexcept:
    cdef uint64_t access, band
    for access in range(<uint64_t>STREAM_WRITE + 1):
        if search.accesses >> access & 1 and search.found == NULL:
            band = access << BAND_SHIFT
            search.found = <Hold*>find_overlap(holds, band | low, band | high, matches, search)
    return search.found != NULL


cdef bint search_allocation(Allocation* allocation, void* context) noexcept:
    cdef Search* search = <Search*>context
    cdef uint64_t low = search.low, high = search.high
    if allocation.holds == NULL:
        return False
    if not search_bands(allocation.holds, low, high, search) and (<Hold*>allocation.holds).period:
        fold(search.layout, (<Hold*>allocation.holds).period, &low, &high)
        search_bands(allocation.holds, low, high, search)
    return search.found != NULL


cdef Hold* find_hold(Allocation* allocation, Layout* layout, int accesses, HoldVisitor accept, void* context) noexcept:
    """A hold, of one of the set of `accesses`, that may share a byte with the layout and that `accept` takes.

    If the same bytes were adopted more than once, it may be another allocation's.
    """
    cdef Search search = Search(layout, 0, 0, accesses, accept, context, NULL)
    if not extent(layout, &search.low, &search.high):
        return NULL
    if allocation.flags & OVERLAPPING:
        find_adopted(search.low, search.high, search_allocation, &search)
    else:
        search_allocation(allocation, &search)
    return search.found

"""The arithmetic of budgets. A domain has a ledger, in which its descendants count too.

An open reservation takes its whole size out of its ancestors' limits. What it allocates then only moves bytes from
their `set_aside` to their `in_use`, so no limit of theirs can refuse it.
"""

from allocdom._core.base.waiting cimport first_waiter


cdef Demand demand_for(int kind, uint64_t nbytes) noexcept:
    cdef Demand demand
    cdef int index
    for index in range(ACCOUNTS):
        demand.nbytes[index] = nbytes if index in (kind, ALL) else 0
    return demand


cdef Shortage find_shortage(Ledger* ledger, Demand demand, uint64_t ticket) noexcept:
    """The nearest ledger that lacks room for the demand, or that has a waiter with a lower ticket."""
    cdef Account* account
    cdef uint64_t* wanted = demand.nbytes
    cdef uint64_t passed_up = True, is_wanted
    cdef int index
    while ledger and passed_up:
        passed_up = is_wanted = 0
        for index in reversed(range(ACCOUNTS)):
            if wanted[index]:
                account, is_wanted = account_of(ledger, index), True
                if committed(account) + wanted[index] > account.limit:
                    return Shortage(ledger, index, committed(account) + wanted[index] - account.limit)
                wanted[index] -= min(wanted[index], claim_on_parent(account) - committed(account))
                passed_up |= wanted[index]
        if is_wanted and ledger.waiters and first_waiter(ledger.waiters).ticket < ticket:
            return Shortage(ledger, ALL, 0)
        ledger = ledger.parent
    return Shortage(NULL, ALL, 0)


cdef Shortage find_lasting_shortage(Ledger* ledger, Demand demand) noexcept:
    """The nearest ledger whose limit would refuse the demand even if nothing else were in use."""
    cdef Account* account
    cdef int index
    while ledger:
        for index in reversed(range(ACCOUNTS)):
            account = account_of(ledger, index)
            if demand.nbytes[index] > account.limit:
                return Shortage(ledger, index, demand.nbytes[index] - account.limit)
            if demand.nbytes[index] <= account.reserved:
                demand.nbytes[index] = 0
        ledger = ledger.parent
    return Shortage(NULL, ALL, 0)


cdef inline void adjust(Ledger* ledger, int index, int64_t used, uint64_t reserved) noexcept:
    """Adds to one account's use and sets its reserved size, and has its ancestors' accounts follow."""
    cdef Account* account = account_of(ledger, index)
    cdef uint64_t before = claim_on_parent(account), growth
    account.in_use += used
    account.reserved = reserved
    while ledger.parent:
        growth = claim_on_parent(account) - before
        ledger = ledger.parent
        account = account_of(ledger, index)
        before = claim_on_parent(account)
        account.in_use += used
        account.set_aside += growth - used


cdef void add_use(Ledger* ledger, int kind, int64_t nbytes) noexcept:
    """Checks no limit. If `nbytes` is negative, `serve_waiters` must follow."""
    adjust(ledger, ALL, nbytes, ledger.all.reserved)
    adjust(ledger, kind, nbytes, ledger.kinds[kind].reserved)


cdef void set_reserved(Ledger* ledger, Demand demand) noexcept:
    """Checks no limit. If the size falls, `serve_waiters` must follow."""
    cdef int index
    for index in range(ACCOUNTS):
        adjust(ledger, index, 0, demand.nbytes[index])


cdef void serve_waiters(Ledger* ledger) noexcept:
    """Admits whoever fits now, here and in the ancestors."""
    while ledger:
        while ledger.waiters:
            waiter = first_waiter(ledger.waiters)
            waiter.reconsider()
            if waiter.queue == &ledger.waiters:
                break
        ledger = ledger.parent


cdef inline void add_allocation(Ledger* ledger, int kind, int64_t nbytes, int count) noexcept:
    add_use(ledger, kind, nbytes)
    count_live(ledger, count)


cdef bint try_charge_slowly(Ledger* ledger, int kind, uint64_t nbytes) noexcept:
    if find_shortage(ledger, demand_for(kind, nbytes), 0).ledger:
        return False
    add_allocation(ledger, kind, nbytes, 1)
    return True


cdef void refund_slowly(Ledger* ledger, int kind, uint64_t nbytes) noexcept:
    add_allocation(ledger, kind, -nbytes, -1)
    serve_waiters(ledger)


cdef bint try_move_charge(Ledger* source, Ledger* target, int kind, uint64_t nbytes) noexcept:
    """Moves one allocation's charge, unless that would pass a limit of the target's."""
    add_allocation(source, kind, -nbytes, -1)
    if not try_charge(target, kind, nbytes):
        add_allocation(source, kind, nbytes, 1)
        return False
    serve_waiters(source)
    return True

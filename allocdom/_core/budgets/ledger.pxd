from libc.stdint cimport int64_t, uint64_t

from allocdom._core.base.interval_tree cimport Node
from allocdom._core.memory.places cimport KIND_COUNT


# A ledger has an account for each kind, and one for all kinds together.
cdef enum:
    ALL = KIND_COUNT
    ACCOUNTS = KIND_COUNT + 1

cdef struct Account:
    uint64_t in_use
    uint64_t set_aside  # what the open reservations among its descendants have not used yet
    uint64_t limit
    uint64_t reserved   # its own size while it is an open reservation, else 0

cdef struct Ledger:
    Ledger* parent
    void* owner
    Node* waiters  # the reservations that this ledger's limit holds up
    bint is_reservation  # an open one
    Account all
    uint64_t peak, live, total, reads, writes, refusals, limit_refusals
    uint64_t waiting, open_reservations  # among its descendants
    Account kinds[KIND_COUNT]

cdef struct Demand:
    uint64_t nbytes[ACCOUNTS]

# Why a demand cannot be met now.
cdef struct Shortage:
    Ledger* ledger    # NULL if it can
    int account
    uint64_t missing  # 0 if there is room, but another reservation came first


# All of these run under `bookkeeping_lock`.
cdef Demand demand_for(int kind, uint64_t nbytes) noexcept
cdef Shortage find_shortage(Ledger* ledger, Demand demand, uint64_t ticket) noexcept
cdef Shortage find_lasting_shortage(Ledger* ledger, Demand demand) noexcept
cdef void add_use(Ledger* ledger, int kind, int64_t nbytes) noexcept
cdef void set_reserved(Ledger* ledger, Demand demand) noexcept
cdef void serve_waiters(Ledger* ledger) noexcept
cdef bint try_charge_slowly(Ledger* ledger, int kind, uint64_t nbytes) noexcept
cdef void refund_slowly(Ledger* ledger, int kind, uint64_t nbytes) noexcept
cdef bint try_move_charge(Ledger* source, Ledger* target, int kind, uint64_t nbytes) noexcept


cdef inline Account* account_of(Ledger* ledger, int index) noexcept:
    return &ledger.all if index == ALL else &ledger.kinds[index]


cdef inline uint64_t committed(Account* account) noexcept:
    """What counts against the limit."""
    return account.in_use + account.set_aside


cdef inline uint64_t claim_on_parent(Account* account) noexcept:
    return max(account.reserved, committed(account))


cdef inline bint fits(Ledger* ledger, int kind, uint64_t nbytes) noexcept:
    return (
        committed(&ledger.all) + nbytes <= ledger.all.limit
        and committed(&ledger.kinds[kind]) + nbytes <= ledger.kinds[kind].limit
    )


cdef inline void enter_allocation(Ledger* ledger, int kind, int64_t nbytes, int count) noexcept:
    ledger.all.in_use += nbytes
    ledger.kinds[kind].in_use += nbytes
    ledger.live += count


cdef inline bint try_charge(Ledger* first, int kind, uint64_t nbytes) noexcept:
    """Charges one allocation to the ledger and its ancestors, unless that would pass a limit."""
    cdef Ledger* ledger = first
    while ledger:
        if ledger.is_reservation or not fits(ledger, kind, nbytes):
            return try_charge_slowly(first, kind, nbytes)
        ledger = ledger.parent
    while first:
        enter_allocation(first, kind, nbytes, 1)
        first = first.parent
    return True


cdef inline void confirm_charge(Ledger* ledger) noexcept:
    """Follows `try_charge` once the memory is there, so that a failure leaves no trace."""
    while ledger:
        ledger.total += 1
        ledger.peak = max(ledger.peak, ledger.all.in_use)
        ledger = ledger.parent


cdef inline void refund(Ledger* ledger, int kind, uint64_t nbytes) noexcept:
    while ledger:
        if ledger.is_reservation or ledger.waiters:
            refund_slowly(ledger, kind, nbytes)
            return
        enter_allocation(ledger, kind, -nbytes, -1)
        ledger = ledger.parent


cdef inline void count_live(Ledger* ledger, int count) noexcept:
    while ledger:
        ledger.live += count
        ledger = ledger.parent


cdef inline void count_mapping(Ledger* ledger, bint reads, bint writes) noexcept:
    while ledger:
        ledger.reads += reads
        ledger.writes += writes
        ledger = ledger.parent


cdef inline void count_refusal(Ledger* ledger) noexcept:
    while ledger:
        ledger.refusals += 1
        ledger = ledger.parent


cdef inline bint descends_from(Ledger* ledger, Ledger* ancestor) noexcept:
    while ledger and ledger != ancestor:
        ledger = ledger.parent
    return ledger != NULL

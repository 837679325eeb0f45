"""Makes and counts the errors for memory that was refused. refusals.py has their words."""

from allocdom._core.budgets.budget cimport trace_refusal
from allocdom._core.budgets.ledger cimport ALL, Account, account_of, find_lasting_shortage, find_shortage

from allocdom._core.base.container import container_memory
from allocdom._core.base.sizes import format_size
from allocdom._core.budgets.refusals import Limit, Usage, describe_refusal
from allocdom._core.memory.places import KINDS
from allocdom.errors import OutOfMemoryError


cdef Shortage shortage_to_report(Ledger* ledger, Demand demand) noexcept:
    """A limit that the demand can never fit is named first: freeing memory under another would not help."""
    cdef Shortage shortage = find_lasting_shortage(ledger, demand)
    return shortage if shortage.ledger else find_shortage(ledger, demand, 0)


cdef object limit_error(Owner asker, Shortage shortage, Demand demand, str kind, list holdings, str cause):
    """For an allocation of a `kind`, or else for a reservation, with the `cause` for not waiting any longer."""
    cdef Owner refuser = <Owner>shortage.ledger.owner, ancestor = asker
    cdef Account account = account_of(shortage.ledger, shortage.account)[0]
    cdef uint64_t requested = demand.nbytes[shortage.account]
    # Inside a reservation, the only others are the reservations that draw on it.
    cdef bint has_others = not shortage.ledger.is_reservation or shortage.ledger.open_reservations > 0
    request = format_size(requested) if cause is None else f"a reservation of {format_size(requested)}"
    if refuser is not asker:
        request += f" to its descendant {asker.name!r}"
    limit = Limit(
        refuser.name, None if shortage.account == ALL else KINDS[shortage.account], account.limit, account.in_use,
        account.set_aside, shortage.ledger.is_reservation, shortage.missing > 0, requested > account.limit,
    )
    usage = Usage(holdings)
    message = describe_refusal(limit, request, usage, cause)
    while ancestor is not None:
        ancestor.ledger.limit_refusals += 1
        ancestor.last_refusal = message
        ancestor = ancestor.parent
    trace_refusal(refuser, 0, requested, "OutOfMemoryError")
    return OutOfMemoryError(
        message, requested=requested, in_use=account.in_use, limit=account.limit, kind=kind or limit.kind,
        domain=refuser, holders=usage.largest_holders(), retryable=has_others and not limit.is_too_small,
    )


cdef object out_of_memory(Owner owner, str message, list holdings, uint64_t requested, uint64_t in_use, str kind):
    """For a refusal that no limit caused."""
    usage = Usage(holdings)
    trace_refusal(owner, 0, requested, "OutOfMemoryError")
    return OutOfMemoryError(
        message + usage.describe_holders(), requested=requested, in_use=in_use, limit=None, kind=kind, domain=owner,
        holders=usage.largest_holders(), retryable=requested <= container_memory(),
    )

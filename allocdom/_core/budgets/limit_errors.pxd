from libc.stdint cimport uint64_t

from allocdom._core.budgets.budget cimport Owner
from allocdom._core.budgets.ledger cimport Demand, Ledger, Shortage


# These run under `bookkeeping_lock`.
cdef Shortage shortage_to_report(Ledger* ledger, Demand demand) noexcept
cdef object limit_error(Owner asker, Shortage shortage, Demand demand, str kind, list holdings, str cause)
cdef object out_of_memory(Owner owner, str message, list holdings, uint64_t requested, uint64_t in_use, str kind)

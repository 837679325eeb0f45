"""Allocations that fail on purpose, for tests."""

cimport cython

from allocdom._core.budgets.budget cimport Owner, descends_from
from allocdom._core.ownership.allocation cimport FaultInjector, records, set_fault_injector


@cython.final
cdef class fail_allocation(FaultInjector):
    """A `with` block in which allocation number `n`, counting from 1, raises OutOfMemoryError.

    Afterwards `count` is how many were tried, and `fired` whether any failed.

    Parameters
    ----------
    n : int
    domain : Domain, optional
        Only its allocations and its children's count.
    persistent : bool
        Whether all later allocations fail too.

    Raises
    ------
    RuntimeError
        If such a block is open already.

    Examples
    --------
    >>> with ad.testing.fail_allocation(1), contextlib.suppress(ad.OutOfMemoryError):
    ...     dom.zeros(1)
    """

    cdef Owner domain
    cdef Py_ssize_t n
    cdef bint persistent
    cdef readonly Py_ssize_t count
    cdef readonly bint fired

    def __init__(self, Py_ssize_t n=1, *, Owner domain=None, bint persistent=False):
        if n < 1:
            raise ValueError(f"allocations count from 1, so n cannot be {n}")
        self.n, self.domain, self.persistent = n, domain, persistent

    cdef bint fails_next(self, Owner owner) noexcept:
        if self.domain is not None and not descends_from(&owner.ledger, &self.domain.ledger):
            return False
        self.count += 1
        cdef bint due = self.count == self.n or (self.persistent and self.count > self.n)
        self.fired |= due
        return due

    def __enter__(self):
        if records.injecting_faults:
            raise RuntimeError("fail_allocation blocks do not nest")
        set_fault_injector(self)
        return self

    def __exit__(self, error_type, error, stack, /):
        set_fault_injector(None)

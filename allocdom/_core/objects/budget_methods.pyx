"""The methods of `Domain` that divide, watch and trim its budget. domain.pyx has those that make buffers."""

cimport cython

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.budgets.budget cimport children_of, enlist, parse_limits, pool_for, snapshot, store_limit
from allocdom._core.budgets.pressure cimport add_meter, add_pressure_callback, read_meters
from allocdom._core.memory.places cimport choose_place, kind_index_of
from allocdom._core.memory.pool cimport collect_pending
from allocdom._core.objects.reservation cimport bind_function, new_charge, new_reservation
from allocdom._core.ownership.admission cimport change_limit

from allocdom._core.base.loading import load
from allocdom._core.numpy.allocator import NumpyAllocator
from allocdom._core.ownership.live import live_allocations
from allocdom.errors import CorruptionError


@cython.no_gc_clear
cdef class BudgetMethods(Owner):
    @property
    def limit(self):
        """Bytes, a mapping from kind to bytes, or None. Lowering it frees nothing, and refuses growth.

        Setting an open reservation's limit changes what is set aside, or raises OutOfMemoryError if there is no room.
        """
        return self.limit_as_given

    @limit.setter
    def limit(self, limit):
        change_limit(self, limit)

    @property
    def children(self):
        """The children that are still alive, reservations included, oldest first."""
        return children_of(self)

    def child(self, name=None, *, limit=None):
        """A domain that shares this one's pools, and counts against its limit and all its ancestors'.

        Parameters
        ----------
        name : str, optional
            Shown in messages, summaries and traces.
        limit : int, str or mapping, optional
            A size such as "2GiB", a share of the container's memory such as "80%", or a mapping from kind to either.

        Raises
        ------
        ValueError
            If the limit cannot be read, or domains would nest more than 256 deep.

        Examples
        --------
        >>> dom.child("request", limit="1MB").parent is dom
        True
        """
        child = self.new_child(name)
        store_limit(child, parse_limits(limit, "limit"))
        enlist(child)
        return child

    def reservation(self, size, name=None, *, wait=True):
        """A `with` or `async with` block that yields a child whose limit, `size`, is set aside in every ancestor.

        Nobody else's use can make it fail. Inside the block it is NumPy's allocator, it acts in operations on its
        ancestors' buffers, and further reservations draw on it. On leaving, what still lives stays charged.

        Parameters
        ----------
        size : int, str or mapping
            A size, or a mapping from kind to size.
        name : str, optional
            Shown in messages, summaries and traces.
        wait : bool or float
            Whether, or for how many seconds, to wait for room. Waiters are served in order of arrival.

        Raises
        ------
        OutOfMemoryError
            On entering, if the size can never fit, if it could only wait for itself, or if the wait ends.

        Examples
        --------
        >>> with dom.reservation("1MiB") as request:
        ...     (buf @ buf).domain is request
        True
        """
        return new_reservation(self, size, name, wait)

    def bind(self, fn):
        """`fn`, with this domain as NumPy's allocator on whichever thread calls it, for that call only.

        If the domain is a reservation, the call is inside its block. A MemoryError of NumPy's that a limit caused
        leaves the call as an OutOfMemoryError.

        Parameters
        ----------
        fn : callable
            A coroutine function is covered for as long as each of its coroutines runs.

        Raises
        ------
        TypeError
            If `fn` is not callable.

        Examples
        --------
        >>> kept = dom.bind(np.ones)(100)
        >>> dom.stats().in_use
        832
        """
        return bind_function(self, fn)

    def charge(self, nbytes, *, kind=None):
        """Counts memory that is held elsewhere, until the handle that it returns is closed or dropped.

        The handle is a context manager.

        Parameters
        ----------
        nbytes : int or str

        Raises
        ------
        OutOfMemoryError
            At a limit, as an allocation would.

        Examples
        --------
        >>> with dom.charge("1KiB"):
        ...     dom.stats().in_use
        1056
        """
        return new_charge(self, nbytes, kind_index_of(self.kind if kind is None else kind))

    def meter(self, fn, *, kind="host"):
        """Counts the bytes that `fn()` says another library holds, until the handle that it returns is closed.

        It is read for each reservation, for `stats()`, before a refusal and while anybody waits.

        Parameters
        ----------
        fn : callable
            Such as `pyarrow.total_allocated_bytes`.

        Raises
        ------
        TypeError
            If `fn` is not callable, or gives no int.

        Examples
        --------
        >>> with dom.meter(lambda: 1000):
        ...     dom.stats().in_use
        1032
        """
        return add_meter(self, fn, kind_index_of(kind))

    def on_pressure(self, fn):
        """Calls `fn(nbytes)` with what is missing, before this limit or an ancestor's refuses or makes anyone wait.

        `fn` runs on the thread that asks for memory. Its errors go to `sys.unraisablehook`. It stays registered until
        the handle that this returns is closed.

        Parameters
        ----------
        fn : callable
            Frees what it can, as by dropping a cache's entries. Its result is ignored.

        Raises
        ------
        TypeError
            If `fn` is not callable.

        Examples
        --------
        >>> dom.limit, cache = 1000, [dom.allocate(900)]
        >>> handle = dom.on_pressure(lambda nbytes: cache.clear())
        >>> dom.allocate(500).nbytes, cache
        (500, [])
        """
        return add_pressure_callback(self, fn)

    def numpy_allocator(self, *, threads=False):
        """A `with` block in which NumPy's own arrays come from this domain, and stay charged to it while they live.

        Parameters
        ----------
        threads : bool
            Whether threads that start during the block are covered too.

        Raises
        ------
        OutOfMemoryError
            On leaving, in place of a MemoryError of NumPy's that a limit caused.

        Examples
        --------
        >>> with dom.child().numpy_allocator() as child:
        ...     kept = np.ones(100)
        >>> child.stats().in_use
        800
        """
        return NumpyAllocator(self, threads)

    def live(self):
        """The live allocations, children's included, oldest first.

        Examples
        --------
        >>> [allocation.nbytes for allocation in dom.live()]
        [32]
        """
        return live_allocations(self)

    def check(self):
        """Raises CorruptionError if a debug domain of this tree has a damaged block, or has seen a stray write.

        Raises
        ------
        CorruptionError
            With all that has been found since the last call.

        Examples
        --------
        >>> ad.Domain(debug=True).check()
        """
        findings = load("allocdom._core.debug.canaries").take_findings(self)
        if findings:
            raise CorruptionError("\n".join(findings))

    def stats(self):
        """A `DomainStats` snapshot, children included.

        Examples
        --------
        >>> dom.stats().in_use
        32
        """
        collect_pending(False, list(self.pools_by_place.values()))
        read_meters(self)
        return snapshot(self)

    def reset_peak(self):
        """Lowers the peak to what is in use now.

        Examples
        --------
        >>> dom.reset_peak()
        """
        with cython.critical_section(bookkeeping_lock):
            self.ledger.peak = self.ledger.all.in_use

    def pool(self, kind=None, *, device=None):
        """The pool of that kind, which this domain shares with its whole tree.

        Examples
        --------
        >>> dom.pool().kind
        'host'
        """
        return pool_for(self, choose_place(self.default_place, kind, device))

    def pools(self):
        """All the pools that the tree has so far.

        Examples
        --------
        >>> len(dom.pools())
        1
        """
        return list(self.pools_by_place.values())

    def trim(self):
        """Trims all of the tree's pools. Returns the number of bytes given back.

        Examples
        --------
        >>> buf.free()
        >>> dom.trim()
        2097152
        """
        return sum([pool.trim() for pool in self.pools()])

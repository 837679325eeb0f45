"""`Buffer`, and its methods that reach the data: indexing, guards, exports and copies."""

import numpy as np

cimport cython
from cpython.iterobject cimport PySeqIter_New
from cpython.ref cimport Py_DECREF

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.indexing cimport apply_index, apply_reshape, is_fortran
from allocdom._core.array.layout cimport Dims, Layout, as_tuple, is_only_fortran
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.transfer cimport assign, duplicate, read_element, write_element
from allocdom._core.memory.places cimport DEVICE_ONLY, SHARED, Place, choose_place
from allocdom._core.numpy.index_arrays cimport gather, is_basic, scatter
from allocdom._core.objects.facts cimport packed, size_of
from allocdom._core.objects.operators cimport operator_table
from allocdom._core.objects.view_methods cimport derive, scratch_layout, transposed
from allocdom._core.ownership.access cimport free_allocation, meet_obstacle
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.allocation cimport STREAM_READ, STREAM_WRITE, place_of
from allocdom._core.ownership.guards cimport new_guard
from allocdom._core.ownership.holds cimport is_watched
from allocdom._core.ownership.leases cimport export_to, leased_array, new_export
from allocdom._core.ownership.view cimport View, layout_of, set_buffer_type


cdef inline bint keeps_fortran(View view) noexcept:
    cdef Layout layout = layout_of(view)
    return is_only_fortran(&layout)


cdef inline bint wants_fortran(View view, object order) except -1:
    """"A" and "K" keep the buffer's own order."""
    return order is not None and (keeps_fortran(view) if order in ("A", "K", "a", "k") else is_fortran(order))


cdef inline object packed_copy(View view, int dtype_id, bint fortran, stream, wait):
    owner = <Owner>acting_for(view.allocation.domain)
    return duplicate(view, owner, place_of(view.allocation), dtype_id, fortran, stream, wait)


cdef object flattened(View view, object order, bint copy):
    if order in ("K", "k"):  # as the elements lie in memory
        view, order = transposed(view, np.argsort(np.negative(np.abs(view.strides)), stable=True).tolist()), "C"
    cdef bint fortran = wants_fortran(view, order)
    if copy or not packed(view, fortran):
        view = packed_copy(view, view.dtype_id, fortran, None, False)
    cdef Py_ssize_t length = size_of(view), stride = view.item_bytes
    cdef Layout layout = Layout(view.data, &length, &stride, 1, view.item_bytes)
    return derive(view, &layout, view.dtype_id)


cdef inline bint is_plain_element(View view, object value) noexcept:
    return not (view.allocation.flags & DEVICE_ONLY or is_watched(view.allocation) or isinstance(value, View))


cdef object backend_of(View view, str wanted, type error):
    cdef Place place = place_of(view.allocation)
    if place.backend is None:
        raise error(f"{wanted} is for an accelerator's memory, and this buffer is {place.kind}")
    return place.backend


@cython.final
@cython.no_gc
cdef class Buffer(Facts):
    """A typed, strided view of an allocation. Buffers come from a `Domain`.

    A buffer is also an everyday array. It has ndarray's operators, indexing and common methods, such as `sum`, `mean`,
    `sort` and `tolist`, and NumPy's functions take it. Any use but a look at its facts raises `FreedError` after
    `free()`.

    Examples
    --------
    >>> buf = dom.array([[4.0, 2.0], [2.0, 3.0]])
    >>> buf[0]
    <Buffer float64 (2,), host, domain 'docs': [4. 2.]>
    """

    def __len__(self):
        if self.dimensions == 0:
            raise TypeError("a 0-d buffer has no length")
        return self.dims[0]

    def __iter__(self):
        len(self)  # A 0-d buffer is refused.
        return PySeqIter_New(self)

    def __getitem__(self, index):
        cdef Dims dims
        cdef Layout source = layout_of(self), result = scratch_layout(&dims)
        if not is_basic(index):
            return gather(self, index)
        if apply_index(&source, index, &result):
            if not self.allocation.flags & SHARED:
                return read_element(self, result.data)
            with new_guard(derive(self, &result, self.dtype_id), False, False) as element:
                return element[()]
        return derive(self, &result, self.dtype_id)

    def __setitem__(self, index, value):
        cdef Dims dims
        cdef Layout source = layout_of(self), result = scratch_layout(&dims)
        if not is_basic(index):
            scatter(self, index, value)
        elif apply_index(&source, index, &result) and is_plain_element(self, value):
            write_element(self, result.data, value)
        else:
            assign(derive(self, &result, self.dtype_id), value, True, None, False)

    def reshape(self, shape, /, *more, order=None, copy=None):
        """The elements in another shape: a view if there is one, and otherwise a copy.

        Parameters
        ----------
        shape, *more : int or tuple of int
            The new shape, whole or as separate lengths. One length may be -1.
        order : {"C", "F", "A"}, optional
            The order in which the elements are taken and placed.
        copy : bool, optional
            True always copies, and False never does.

        Raises
        ------
        ValueError
            If the sizes differ, or `copy` is False and no view has that shape.

        Examples
        --------
        >>> buf.reshape(-1).shape
        (4,)
        """
        cdef Dims dims
        cdef Layout source = layout_of(self), result = scratch_layout(&dims)
        cdef bint fortran = wants_fortran(self, order)
        if apply_reshape(&source, shape, more, fortran, &result) and (copy is None or not copy):
            return derive(self, &result, self.dtype_id)
        if copy is not None and not copy:
            raise ValueError(
                f"no view with shape {as_tuple(result.shape, result.ndim)} exists over shape {self.shape} and strides "
                f"{self.strides}, and copy=False forbids a copy"
            )
        return packed_copy(self, self.dtype_id, fortran, None, False).reshape(shape, *more, order="CF"[fortran])

    def ravel(self, order="C"):
        """The elements along one axis: a view if they are packed in that order, and otherwise a copy.

        Parameters
        ----------
        order : {"C", "F", "A", "K"}
            The order in which the elements are taken. "K" is the one in which they lie in memory.

        Examples
        --------
        >>> print(buf.ravel())
        [4. 2. 2. 3.]
        """
        return flattened(self, order, False)

    def flatten(self, order="C"):
        """A copy of the elements along one axis.

        Parameters
        ----------
        order : {"C", "F", "A", "K"}
            The order in which the elements are taken. "K" is the one in which they lie in memory.

        Raises
        ------
        OutOfMemoryError
            If the copy does not fit the domain's limit.

        Examples
        --------
        >>> buf.flatten().allocation_id == buf.allocation_id
        False
        """
        return flattened(self, order, True)

    def read(self, wait=False):
        """A `with` block, or an `async with` block, that yields a read-only ndarray.

        Parameters
        ----------
        wait : bool or float
            Whether to wait for the access rather than raise, or for how many seconds.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        NotHostAccessibleError
            If it is device memory.

        Examples
        --------
        >>> with buf.read() as x:
        ...     print(x.trace())
        7.0
        """
        return new_guard(self, False, wait)

    def write(self, wait=False):
        """A `with` block that yields a writable ndarray, which turns read-only at its end.

        Parameters
        ----------
        wait : bool or float
            Whether to wait for the access rather than raise, or for how many seconds.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        NotHostAccessibleError
            If it is device memory.
        ValueError
            If the buffer is read-only.

        Examples
        --------
        >>> with buf.write() as x:
        ...     x *= 2
        """
        return new_guard(self, True, wait)

    def wait(self, timeout=None):
        """Waits until no stream uses these elements.

        Parameters
        ----------
        timeout : float, optional
            In seconds.

        Raises
        ------
        BusyError
            If the time runs out.

        Examples
        --------
        >>> buf.wait(timeout=1)
        """
        cdef Layout layout = layout_of(self)
        cdef double deadline = deadline_of(True if timeout is None else timeout)
        with cython.critical_section(bookkeeping_lock):
            while meet_obstacle(self, &layout, 1 << STREAM_READ | 1 << STREAM_WRITE, None, None, deadline):
                pass

    def export(self, write=False, *, wait=False):
        """An ndarray with no block. While it lives, streams may not write here, nor read if it is writable.

        Parameters
        ----------
        write : bool
            Whether the array is writable. It then passes a write's checks.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        NotHostAccessibleError
            If it is device memory.

        Examples
        --------
        >>> buf.export(write=True).flags.writeable
        True
        """
        return leased_array(new_export(self, write, wait), write)

    def __array__(self, dtype=None, copy=None):
        if copy is False and dtype is not None and self.dtype != dtype:
            raise ValueError(f"{self.dtype} cannot become {dtype} without a copy")
        array = self.export()
        return array.astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def __getbuffer__(self, Py_buffer* export, int flags):
        export_to(self, export, flags)

    def __releasebuffer__(self, Py_buffer* export):
        Py_DECREF(<object>export.internal)

    def fill(self, value, *, stream=None, wait=False):
        """Sets every element.

        Parameters
        ----------
        value : number, array or buffer
            It is broadcast, and cast to the buffer's dtype.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        ValueError
            If the buffer is read-only.

        Examples
        --------
        >>> buf[:, 0].fill(1)
        """
        assign(self, value, True, stream, wait)

    def numpy(self):
        """A copy as an ndarray, from any kind. It waits for streams.

        Raises
        ------
        MappedError
            If this thread has it open for writing.

        Examples
        --------
        >>> buf[1].numpy()
        array([2., 3.])
        """
        return duplicate(self, None, None, self.dtype_id, keeps_fortran(self), None, True)

    def copy(self, order="C", *, stream=None, wait=False):
        """A contiguous copy of the same kind, in the acting domain.

        Parameters
        ----------
        order : {"C", "F", "A", "K"}
            "A" and "K" keep Fortran order if the buffer has it.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        OutOfMemoryError
            If the copy does not fit the domain's limit.

        Examples
        --------
        >>> buf.T.copy().c_contiguous
        True
        """
        return packed_copy(self, self.dtype_id, wants_fortran(self, order), stream, wait)

    def astype(self, dtype, order="K", casting="unsafe", *, copy=True, stream=None, wait=False):
        """A copy with another dtype.

        Parameters
        ----------
        dtype : dtype
        order : {"C", "F", "A", "K"}
            "A" and "K" keep Fortran order if the buffer has it.
        casting : str
            The rule that the cast must obey, as in `numpy.can_cast`.
        copy : bool
            If False, a buffer that has the dtype and the order is returned as it is.

        Raises
        ------
        TypeError
            If a buffer cannot have that dtype, or `casting` forbids the cast.
        OutOfMemoryError
            If the copy does not fit the domain's limit.

        Examples
        --------
        >>> buf.astype("f4").nbytes
        16
        """
        cdef int dtype_id = dtype_id_of(dtype)
        cdef bint fortran = wants_fortran(self, order)
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {descr_of(dtype_id)} by the rule {casting!r}")
        if not copy and dtype_id == self.dtype_id and (order in ("K", "k") or packed(self, fortran)):
            return self
        return packed_copy(self, dtype_id, fortran, stream, wait)

    def to(self, kind=None, *, device=None, Owner domain=None, stream=None, wait=False):
        """A copy of another kind, on another device or in another domain.

        Parameters
        ----------
        kind : str, optional
        device : int or str, optional
        domain : Domain, optional
            It need not be related to the buffer's. What is not given stays as it is.

        Raises
        ------
        MappedError, BusyError
            If a guard, or work on a stream, conflicts with the access.
        OutOfMemoryError
            If the copy does not fit the domain's limit.

        Examples
        --------
        >>> buf.to(domain=ad.Domain("other")).domain.name
        'other'
        """
        cdef Place place = choose_place(place_of(self.allocation), kind, device)
        owner = <Owner>acting_for(self.allocation.domain) if domain is None else domain
        return duplicate(self, owner, place, self.dtype_id, keeps_fortran(self), stream, wait)

    def free(self):
        """Ends the allocation for every buffer on it. The memory goes back once no array or stream uses it.

        Raises
        ------
        MappedError
            If a guard is open on the allocation.

        Examples
        --------
        >>> buf.free()
        >>> dom.stats().in_use
        0
        """
        with cython.critical_section(bookkeeping_lock):
            free_allocation(self)

    def prefetch(self, location=None, *, stream=None):
        """Moves managed memory to where it will be used. With no stream, it waits.

        Parameters
        ----------
        location : int or "host", optional
            A GPU, or the host. By default, the buffer's GPU.

        Raises
        ------
        ValueError
            If it is not managed memory.

        Examples
        --------
        >>> dom.zeros(9, kind="managed").prefetch("host")
        """
        backend_of(self, "prefetch", ValueError).prefetch(self, location, stream)

    def advise(self, advice, location=None):
        """Tells the driver how managed memory will be used.

        Parameters
        ----------
        advice : {"read_mostly", "preferred_location", "accessed_by"}
        location : int or "host", optional
            A GPU, or the host. By default, the buffer's GPU.

        Raises
        ------
        ValueError
            If it is not managed memory, or the advice is unknown.

        Examples
        --------
        >>> dom.zeros(9, kind="managed").advise("read_mostly")
        """
        backend_of(self, "advise", ValueError).advise(self, advice, location)

    @property
    def __cuda_array_interface__(self):
        return backend_of(self, "this interface", AttributeError).array_interface(self)

    def __reduce_ex__(self, protocol):
        return operator_table["reduce"](self, protocol)

    def __copy__(self):
        return self.copy("F" if keeps_fortran(self) else "C")

    def __deepcopy__(self, memo):
        return self.__copy__()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return operator_table["dlpack"](self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return operator_table["dlpack_device"](self)


set_buffer_type(Buffer)

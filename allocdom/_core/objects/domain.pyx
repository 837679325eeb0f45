"""`Domain`, and its methods that make buffers. The interpreter calls a method fastest if it is not inherited."""

import operator
import os

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport isfinite
from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.indexing cimport is_fortran
from allocdom._core.array.layout cimport MAX_DIMS, Layout, is_only_fortran, largest_size, parse_shape, read_plain_int
from allocdom._core.budgets.budget cimport (
    FENCES, GUARD_PAGES, Owner, enlist, parse_limits, set_up_child, set_up_root, store_limit,
)
from allocdom._core.dispatch.queue cimport as_queue
from allocdom._core.dispatch.queued_call cimport allocate_on
from allocdom._core.dispatch.transfer cimport assign
from allocdom._core.memory.places cimport Place, choose_place, find_place
from allocdom._core.memory.source cimport MAX_ALIGNMENT
from allocdom._core.objects.adoption cimport adopt_layout, adopt_object
from allocdom._core.objects.budget_methods cimport BudgetMethods
from allocdom._core.objects.random cimport draw
from allocdom._core.ownership.view cimport View, is_buffer, layout_of, new_buffer, steal_view

from allocdom._core.base.loading import load
from allocdom._core.base.sizes import parse_size

cnp.import_array()

cdef object AS_CHILD = object()  # in place of a name: `new_child` does the setting up
cdef dict DEBUG_LEVELS = {
    **dict.fromkeys(["", "0", "false", "no", "off"], 0), **dict.fromkeys(["1", "true", "yes", "on"], FENCES),
    "pages": GUARD_PAGES,
}


cdef uint64_t parse_alignment(object alignment) except 0:
    size = parse_size(alignment, "alignment")
    if not 0 < size <= MAX_ALIGNMENT or size & (size - 1):
        raise ValueError(f"alignment must be a power of two, at most 2 MiB, not {alignment!r}")
    return size


cdef int debug_level(object debug) except -1:
    if not debug:
        debug = os.environ.get("ALLOCDOM_DEBUG", "")
    level = DEBUG_LEVELS.get(debug.strip().lower()) if isinstance(debug, str) else FENCES
    if level is None:
        raise ValueError(f"debug and ALLOCDOM_DEBUG take a truth value or 'pages', not {debug!r}")
    if level:
        load("allocdom._core.debug.canaries")
        load("allocdom._core.debug.access_checks")
    return level


cdef inline View create(
    Owner domain, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, bint zeroed, kind, device, alignment,
    stream,
):
    cdef uint64_t boundary = domain.default_alignment if alignment is None else parse_alignment(alignment)
    cdef PyObject* usual = <PyObject*>domain.default_place
    if kind is None and device is None and stream is None:
        return steal_view(new_buffer(domain, <Place>usual, dtype_id, shape, ndim, fortran, boundary, zeroed))
    place = choose_place(domain.default_place, kind, device)
    if stream is not None:
        return allocate_on(as_queue(stream), domain, place, dtype_id, shape, ndim, fortran, boundary)
    return steal_view(new_buffer(domain, place, dtype_id, shape, ndim, fortran, boundary, zeroed))


cdef inline View create_shaped(Owner domain, shape, dtype, order, bint zeroed, kind, device, alignment, stream):
    cdef Py_ssize_t lengths[MAX_DIMS]
    cdef int ndim = parse_shape(shape, lengths)
    cdef bint fortran = is_fortran(order)
    return create(domain, dtype_id_of(dtype), lengths, ndim, fortran, zeroed, kind, device, alignment, stream)


cdef View filled(View buffer, object value, object stream):
    try:
        assign(buffer, value, False, stream, False)
    except BaseException:
        buffer.free()
        raise
    return buffer


cdef tuple template(object like, object dtype, object order):
    """The shape, dtype and order for a buffer like this one."""
    if isinstance(like, View):
        fortran = like.f_contiguous and not like.c_contiguous
    else:
        like = np.asarray(like)
        fortran = like.flags.fnc
    if dtype is None:
        dtype = like.dtype if like.dtype.isnative else like.dtype.newbyteorder()
    return like.shape, dtype, ("F" if fortran else "C") if order is None else order


cdef View drawn(Domain domain, shape, dtype, dict placement, rng, str method, double offset, double scale):
    if descr_of(dtype_id_of(dtype)).kind in b"biu":
        raise TypeError(f"random buffers need a floating-point dtype, not {np.dtype(dtype)}")
    if placement.get("stream") is not None:  # The host draws the numbers now, and the stream copies them.
        values = drawn(domain, shape, dtype, {"kind": "host"}, rng, method, offset, scale)
        return filled(domain.empty(shape, dtype, **placement), values, placement["stream"])
    if placement:
        buffer = domain.empty(shape, dtype, **placement)
    else:
        buffer = create_shaped(domain, shape, dtype, None, False, None, None, None, None)
    try:
        draw(buffer, rng, method, offset, scale)
    except BaseException:
        buffer.free()
        raise
    return buffer


@cython.final
@cython.no_gc_clear
cdef class Domain(BudgetMethods):
    """The owner of allocations, with a budget and statistics.

    Parameters
    ----------
    name : str, optional
        Shown in messages, summaries and traces.
    kind, device, alignment
        The defaults of the allocating methods.
    limit : int, str or mapping, optional
        A size such as "2GiB", a share of the container's memory such as "80%", or a mapping from kind to either.
    debug : bool or "pages"
        True tracks lines, fences and poisons blocks, and watches accesses. "pages" adds guard pages.

    Raises
    ------
    ValueError
        If the limit, the kind or the alignment cannot be read.

    Examples
    --------
    >>> dom = ad.Domain("tracker", limit="2GiB")
    >>> dom.name, dom.limit
    ('tracker', 2147483648)
    """

    def __cinit__(self, name=None, *, kind="host", device=0, limit=None, alignment=64, debug=False):
        if name is not AS_CHILD:
            self.default_alignment, self.debugging = parse_alignment(alignment), debug_level(debug)
            set_up_root(self, name, find_place(kind, device))
            store_limit(self, parse_limits(limit, "limit"))
            enlist(self)

    cdef Owner new_child(self, object name):
        cdef Domain child = Domain.__new__(Domain, AS_CHILD)
        set_up_child(child, name, self)
        return child

    @property
    def kind(self):
        """The default kind."""
        return self.default_place.kind

    @property
    def device(self):
        """The default GPU."""
        return self.default_place.device

    @property
    def alignment(self):
        """The default alignment, in bytes."""
        return self.default_alignment

    @property
    def debug(self):
        """False, True or "pages"."""
        return "pages" if self.debugging == GUARD_PAGES else self.debugging != 0

    def __repr__(self):
        return f"<Domain {self.name!r} (id {self.id})>"

    def allocate(self, nbytes, *, kind=None, device=None, alignment=None, stream=None):
        """A one-dimensional uint8 buffer.

        Parameters
        ----------
        nbytes : int or str
            Such as 4096 or "512MiB".

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ValueError
            If the size is negative or cannot be read.

        Examples
        --------
        >>> dom.allocate("1KiB").shape
        (1024,)
        """
        cdef Py_ssize_t length = 0
        if not (read_plain_int(nbytes, &length) and 0 <= length <= largest_size):
            length = parse_size(nbytes, "nbytes")
        return create(self, cnp.NPY_UBYTE, &length, 1, False, False, kind, device, alignment, stream)

    def empty(self, shape, dtype=None, order=None, *, kind=None, device=None, alignment=None, stream=None):
        """A buffer whose elements are not set. The default is float64, in C order.

        With `stream`, here and in the other factories, it may get a block that earlier work on that stream still uses,
        and is then busy until the stream has passed this point. Any filling is queued there too.

        Parameters
        ----------
        shape : int or tuple of ints
        dtype : dtype, optional
            float64 by default.
        order : {"C", "F"}

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ValueError, TypeError
            If the shape or the dtype is not one that a buffer can have.

        Examples
        --------
        >>> dom.empty((2, 3), "f4").strides
        (12, 4)
        """
        return create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream)

    def zeros(self, shape, dtype=None, order="C", *, kind=None, device=None, alignment=None, stream=None):
        """A buffer of zeros. Fresh host pages are not touched.

        Parameters
        ----------
        shape : int or tuple of ints
        dtype : dtype, optional
            float64 by default.
        order : {"C", "F"}

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ValueError, TypeError
            If the shape or the dtype is not one that a buffer can have.

        Examples
        --------
        >>> dom.zeros(2).numpy()
        array([0., 0.])
        """
        # Not every ml_dtypes format has zero as all zero bits.
        place = choose_place(self.default_place, kind, device)
        if place.host_maps and stream is None and dtype_id_of(dtype) <= cnp.NPY_FLOAT16:
            return create_shaped(self, shape, dtype, order, True, kind, device, alignment, None)
        return filled(create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream), 0, stream)

    def ones(self, shape, dtype=None, order="C", *, kind=None, device=None, alignment=None, stream=None):
        """A buffer of ones.

        Parameters
        ----------
        shape : int or tuple of ints
        dtype : dtype, optional
            float64 by default.
        order : {"C", "F"}

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ValueError, TypeError
            If the shape or the dtype is not one that a buffer can have.

        Examples
        --------
        >>> dom.ones(2, int).numpy()
        array([1, 1])
        """
        return filled(create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream), 1, stream)

    def full(self, shape, value, dtype=None, order="C", *, kind=None, device=None, alignment=None, stream=None):
        """A buffer filled with `value`, whose dtype it has by default.

        Parameters
        ----------
        shape : int or tuple of ints
        value : scalar or array-like
            Broadcast to the shape.
        dtype : dtype, optional
        order : {"C", "F"}

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ValueError, TypeError
            If the shape or the dtype is not one that a buffer can have.

        Examples
        --------
        >>> dom.full(2, 0.5).numpy()
        array([0.5, 0.5])
        """
        if type(value) is float or (type(value) is int and dtype is not None):
            buffer = create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream)
            return filled(buffer, value, stream)
        if not isinstance(value, View):
            value = np.asarray(value, dtype)
            if value.ndim:
                value = np.broadcast_to(value, shape)
            dtype = template(value, dtype, order)[1]
        elif dtype is None:
            dtype = value.dtype
        return filled(create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream), value, stream)

    def empty_like(self, like, dtype=None, order=None, **placement):
        """`empty` with the shape, dtype and order of a buffer or an array.

        Parameters
        ----------
        like : buffer or array-like
        dtype, order : optional
            In place of those of `like`.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.

        Examples
        --------
        >>> dom.empty_like(buf).shape
        (2, 2)
        """
        cdef Layout layout
        if is_buffer(like) and dtype is None and order is None and not placement:
            layout = layout_of(like)
            fortran = is_only_fortran(&layout)
            dtype_id = (<View>like).dtype_id
            return create(self, dtype_id, layout.shape, layout.ndim, fortran, False, None, None, None, None)
        return self.empty(*template(like, dtype, order), **placement)

    def zeros_like(self, like, dtype=None, order=None, **placement):
        """`zeros` with the shape, dtype and order of a buffer or an array.

        Parameters
        ----------
        like : buffer or array-like
        dtype, order : optional
            In place of those of `like`.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.

        Examples
        --------
        >>> dom.zeros_like([1, 2]).numpy()
        array([0, 0])
        """
        return self.zeros(*template(like, dtype, order), **placement)

    def ones_like(self, like, dtype=None, order=None, **placement):
        """`ones` with the shape, dtype and order of a buffer or an array.

        Parameters
        ----------
        like : buffer or array-like
        dtype, order : optional
            In place of those of `like`.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.

        Examples
        --------
        >>> dom.ones_like([1, 2]).numpy()
        array([1, 1])
        """
        return self.ones(*template(like, dtype, order), **placement)

    def full_like(self, like, value, dtype=None, order=None, **placement):
        """`full` with the shape, dtype and order of a buffer or an array.

        Parameters
        ----------
        like : buffer or array-like
        value : scalar or array-like
            Broadcast to the shape.
        dtype, order : optional
            In place of those of `like`.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.

        Examples
        --------
        >>> dom.full_like([1, 2], 7).numpy()
        array([7, 7])
        """
        shape, dtype, order = template(like, dtype, order)
        return self.full(shape, value, dtype, order, **placement)

    def array(self, data, dtype=None, order="C", *, kind=None, device=None, alignment=None, stream=None):
        """A copy of any array-like, in this machine's byte order.

        Parameters
        ----------
        data : buffer or array-like
            With any strides or byte order.
        dtype : dtype, optional
            That of `data` by default.
        order : {"C", "F"}

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        ForeignDomainError
            If `data` is a buffer that this domain may not use.
        TypeError
            If the dtype is not one that a buffer can have.

        Examples
        --------
        >>> dom.array([1, 2], "f4").dtype
        dtype('float32')
        """
        cdef cnp.ndarray array
        if cnp.PyArray_CheckExact(data) and dtype is None and cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>data):
            array = <cnp.ndarray>data
            return filled(create(
                self, dtype_id_of(array.descr), <Py_ssize_t*>array.shape, array.ndim, is_fortran(order), False,
                kind, device, alignment, stream,
            ), array, stream)
        if not isinstance(data, (View, cnp.ndarray)) or (data.dtype.kind in "OSU" and dtype is not None):
            data = np.asarray(data, dtype)
        shape, dtype, order = template(data, dtype, order)
        return filled(create_shaped(self, shape, dtype, order, False, kind, device, alignment, stream), data, stream)

    def uniform(self, double low=0.0, double high=1.0, shape=(), dtype=None, rng=None, **placement):
        """A buffer of `rng.uniform(low, high, shape)`.

        Parameters
        ----------
        low, high : float
            The bounds. `high` is left out.
        shape : int or tuple of ints
        dtype : dtype, optional
            float64 by default.
        rng : Generator or int, optional
            A NumPy generator, or a seed.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        TypeError
            If the dtype is not a floating-point one.
        ValueError
            If the range is not finite, or runs backwards.

        Examples
        --------
        >>> dom.uniform(-1, 1, (2, 3), rng=0).shape
        (2, 3)
        """
        if not (isfinite(high - low) and low <= high):
            raise ValueError(f"the range from {low} to {high} must be finite, and must not run backwards")
        return drawn(self, shape, dtype, placement, rng, "random", low, high - low)

    def normal(self, double loc=0.0, double scale=1.0, shape=(), dtype=None, rng=None, **placement):
        """A buffer of `rng.normal(loc, scale, shape)`.

        Parameters
        ----------
        loc, scale : float
            The mean and the standard deviation.
        shape : int or tuple of ints
        dtype : dtype, optional
            float64 by default.
        rng : Generator or int, optional
            A NumPy generator, or a seed.
        **placement
            `kind`, `device`, `alignment` and `stream`, as in `empty`.

        Raises
        ------
        OutOfMemoryError
            If a limit or the system refuses the memory.
        TypeError
            If the dtype is not a floating-point one.
        ValueError
            If `scale` is negative.

        Examples
        --------
        >>> dom.normal(0, 1, 5, "f4", rng=0).nbytes
        20
        """
        if scale < 0:
            raise ValueError(f"scale must not be negative, and is {scale}")
        return drawn(self, shape, dtype, placement, rng, "standard_normal", loc, scale)

    def adopt(self, obj):
        """A buffer over `obj`'s own memory, which it keeps alive. Memory that is already allocdom's keeps its owner.

        Parameters
        ----------
        obj
            Anything with the buffer protocol, DLPack or `__cuda_array_interface__`. It stays read-only if it was.

        Raises
        ------
        TypeError
            If it has none of them.
        ValueError
            If it lies only partly inside an allocation that allocdom made.

        Examples
        --------
        >>> dom.adopt(b"abc").readonly
        True
        """
        return adopt_object(self, obj)

    def adopt_pointer(self, address, nbytes, *, kind, owner, device=None, readonly=False):
        """A uint8 buffer over raw memory. `owner` is kept alive for as long as the memory is used.

        Parameters
        ----------
        address : int
        nbytes : int or str
        owner : object
            Whatever keeps the memory valid.
        readonly : bool
            Whether to refuse writes.

        Raises
        ------
        ValueError
            If the address cannot be one of that kind and size.

        Examples
        --------
        >>> raw = np.zeros(4, "u1")
        >>> dom.adopt_pointer(raw.ctypes.data, 4, kind="host", owner=raw).size
        4
        """
        cdef Py_ssize_t length = parse_size(nbytes, "nbytes"), stride = 1
        cdef Place place = choose_place(self.default_place, kind, device)
        address = operator.index(address)
        if not (0 < address or address == length == 0) or address + length > 2 * largest_size:
            raise ValueError(f"{address:#x} is not an address of {length} bytes")
        if length:
            place.check_pointer(address)
        cdef Layout layout = Layout(<char*><size_t>address, &length, &stride, 1, 1)
        return adopt_layout(self, place, &layout, cnp.NPY_UBYTE, readonly, owner)


# Cython's code for reading optional arguments takes a tenth of the time of `empty`. So the usual call, with only a
# shape and a dtype, goes through an entry point of its own.

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        void* ml_meth
    ctypedef struct PyMethodDescrObject:
        PyMethodDef* d_method

ctypedef object (*FastCall)(PyObject* domain, PyObject** arguments, Py_ssize_t count, PyObject* keywords)

cdef object empty_method = Domain.empty
cdef PyMethodDef* empty_definition = (<PyMethodDescrObject*>empty_method).d_method
cdef FastCall general_empty = <FastCall>empty_definition.ml_meth


cdef object quick_empty(PyObject* domain, PyObject** arguments, Py_ssize_t count, PyObject* keywords):
    if keywords or not 1 <= count <= 2:
        return general_empty(domain, arguments, count, keywords)
    cdef PyObject* dtype = arguments[1] if count == 2 else <PyObject*>None
    return create_shaped(<Domain>domain, <object>arguments[0], <object>dtype, None, False, None, None, None, None)


empty_definition.ml_meth = <void*>quick_empty

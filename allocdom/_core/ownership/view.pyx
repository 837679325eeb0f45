"""Views: the compact objects that refer to allocations. `Buffer` adds the methods that users call."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XINCREF

from allocdom._core.array.dtypes cimport descr_of, dtype_table
from allocdom._core.array.layout cimport as_tuple, checked_nbytes, pack_strides
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.ownership.allocation cimport allocate, drop_view, place_of

from allocdom.errors import FreedError

cnp.import_array()


cdef extern from "Python.h":
    void* PyObject_Malloc(size_t size)
    void PyObject_Free(void* memory)
    PyObject* PyObject_Init(PyObject* memory, PyTypeObject* cls)
    void PyObject_ClearWeakRefs(PyObject* referent)

cdef extern from "numpy/arrayobject.h":
    PyObject* PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.PyArray_Descr* descr, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, void* data,
        int flags, PyObject* prototype,
    ) except NULL
    cnp.ndarray steal_array "(PyArrayObject*)"(PyObject* reference)

cdef enum:
    SPARE_DIMS = 4
    SPARES = 16

# The memory of views that have died, by number of dimensions.
cdef PyObject* spares[SPARE_DIMS][SPARES]
cdef int spare_count[SPARE_DIMS]

cdef Py_ssize_t header_size = (<PyTypeObject*>View).tp_basicsize - 2 * sizeof(Py_ssize_t)
cdef Py_ssize_t weak_list_offset = View.__weakrefoffset__


@cython.no_gc
cdef class View:
    def __cinit__(self, *args, **kwargs):
        raise TypeError("buffers come from a Domain: use Domain.empty, Domain.array or Domain.adopt")


cdef inline PyObject** weak_list(PyObject* view) noexcept:
    return <PyObject**>(<char*>view + weak_list_offset)


cdef inline PyObject* blank_view(int ndim, int dtype_id, int flags) except NULL:
    """Room for exactly `ndim` dimensions, which Cython's own constructor cannot give. Runs under `bookkeeping_lock`."""
    cdef PyObject* memory
    if ndim < SPARE_DIMS and spare_count[ndim]:
        spare_count[ndim] -= 1
        memory = spares[ndim][spare_count[ndim]]
    else:
        memory = <PyObject*>PyObject_Malloc(header_size + 2 * ndim * sizeof(Py_ssize_t))
        if memory == NULL:
            raise MemoryError
    weak_list(memory)[0] = NULL
    (<View>memory).item_bytes = dtype_table[dtype_id].itemsize
    (<View>memory).dimensions = ndim
    (<View>memory).dtype_id = dtype_id
    (<View>memory).flags = flags
    return memory


cdef inline void attach(View view, Allocation* allocation) noexcept:
    view.allocation = allocation
    allocation.views += 1
    allocation.buffers += view.flags & COUNTED != 0


cdef void destroy(PyObject* memory) noexcept:
    """Stands in for Cython's destructor, which would cost as much as the whole allocation."""
    cdef Allocation* allocation = (<View>memory).allocation
    cdef int flags = (<View>memory).flags, ndim = (<View>memory).dimensions
    if allocation == NULL:  # Someone called the class, and was refused.
        PyObject_Free(memory)
        return
    if weak_list(memory)[0]:
        PyObject_ClearWeakRefs(memory)
    with cython.critical_section(bookkeeping_lock):
        if ndim < SPARE_DIMS and spare_count[ndim] < SPARES:
            spares[ndim][spare_count[ndim]] = memory
            spare_count[ndim] += 1
        else:
            PyObject_Free(memory)
        allocation.buffers -= flags & COUNTED != 0 and allocation.buffers > 0
        allocation.leases -= flags & EXPORTED != 0
        drop_view(allocation)


(<PyTypeObject*>View).tp_dealloc = destroy


cdef void set_buffer_type(type cls) noexcept:
    global buffer_type
    buffer_type = <PyTypeObject*>cls
    buffer_type.tp_dealloc = destroy


cdef inline PyObject* allocate_view(
    Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment, bint zeroed
) except NULL:
    cdef Py_ssize_t nbytes = checked_nbytes(shape, ndim, dtype_table[dtype_id].itemsize)
    cdef Allocation* allocation = NULL
    cdef PyObject* memory
    cdef int axis
    with cython.critical_section(bookkeeping_lock):
        memory = blank_view(ndim, dtype_id, COUNTED)
        try:
            allocation = allocate(owner, place, nbytes, alignment, zeroed)
        finally:
            if allocation == NULL:
                PyObject_Free(memory)
        attach(<View>memory, allocation)
    cdef Py_ssize_t* dims = &(<View>memory).dims[0]
    cdef Layout layout = Layout(NULL, shape, dims + ndim, ndim, dtype_table[dtype_id].itemsize)
    (<View>memory).data = allocation.address
    for axis in range(ndim):
        dims[axis] = shape[axis]
    pack_strides(&layout, fortran)
    return PyObject_Init(memory, buffer_type)


cdef PyObject* new_buffer(
    Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment, bint zeroed
) except NULL:
    """A new reference."""
    # With a constant number of dimensions, the loops over them go.
    if ndim == 1:
        return allocate_view(owner, place, dtype_id, shape, 1, False, alignment, zeroed)
    if ndim == 2:
        return allocate_view(owner, place, dtype_id, shape, 2, fortran, alignment, zeroed)
    return allocate_view(owner, place, dtype_id, shape, ndim, fortran, alignment, zeroed)


cdef View view_of(Allocation* allocation, Layout* layout, int dtype_id, int flags):
    """A `Buffer` if `flags` has COUNTED. The layout must be known to lie inside the allocation."""
    cdef PyObject* memory
    cdef int axis
    with cython.critical_section(bookkeeping_lock):
        memory = blank_view(layout.ndim, dtype_id, flags)
        if allocation.views and not allocation.buffers:
            (<View>memory).flags &= ~COUNTED  # A new view must not revive a freed allocation.
        attach(<View>memory, allocation)
    cdef Py_ssize_t* dims = &(<View>memory).dims[0]
    for axis in range(layout.ndim):
        dims[axis] = layout.shape[axis]
        dims[layout.ndim + axis] = layout.strides[axis]
    (<View>memory).data = layout.data
    return steal_view(PyObject_Init(memory, buffer_type if flags & COUNTED else <PyTypeObject*>View))


cdef View uncounted_view(View view):
    """The same view for queued work, which must not hide that users have dropped the allocation."""
    cdef Layout layout = layout_of(view)
    return view_of(view.allocation, &layout, view.dtype_id, view.flags & READONLY)


cdef cnp.ndarray array_over(Layout* layout, int dtype_id, bint writable, object base):
    """An ndarray over the layout. With no `base` to keep the memory, it must not reach users."""
    Py_XINCREF(<PyObject*>dtype_table[dtype_id].descr)
    cdef PyObject* array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype_table[dtype_id].descr, layout.ndim, layout.shape, layout.strides,
        layout.data, cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL,
    )
    if base is not None:
        Py_INCREF(base)
        cnp.PyArray_SetBaseObject(<cnp.ndarray>array, base)
    return steal_array(array)


cdef PyObject* new_array(int dtype_id, Py_ssize_t* shape, int ndim, bint fortran) except NULL:
    """A new reference to an ndarray with NumPy's own memory."""
    Py_XINCREF(<PyObject*>dtype_table[dtype_id].descr)
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype_table[dtype_id].descr, ndim, shape, NULL, NULL, fortran, NULL
    )


cdef str describe(View view, object role):
    subject = "the buffer" if role is None else f"operand {role!r}"
    return (
        f"{subject} ({descr_of(view.dtype_id)} {as_tuple(&view.dims[0], view.dimensions)}, "
        f"{place_of(view.allocation).kind} allocation {view.allocation.id} of domain {owner_of(view).name!r})"
    )


cdef int refuse_freed(View view, object role) except -1:
    raise FreedError(
        f"{describe(view, role)} was used after free(). Allocate a new one, or free it later.",
        operand=role, allocation_id=view.allocation.id, domain=owner_of(view),
    )

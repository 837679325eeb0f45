"""Views: the compact objects that refer to allocations. `Buffer` adds the methods that users call."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

from allocdom._core.allocation cimport allocate, drop_view, place_of
from allocdom._core.dtypes cimport descr_of, dtype_table
from allocdom._core.layout cimport as_tuple, checked_nbytes, pack_strides
from allocdom._core.system cimport books

from allocdom.errors import FreedError

cnp.import_array()


cdef extern from "Python.h":
    void* PyObject_Malloc(size_t size)
    void PyObject_Free(void* memory)
    View PyObject_Init(PyObject* memory, PyTypeObject* cls)
    void PyObject_ClearWeakRefs(PyObject* referent)

cdef extern from "numpy/arrayobject.h":
    PyObject* PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.PyArray_Descr* descr, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, void* data,
        int flags, PyObject* prototype,
    ) except NULL
    cnp.ndarray take_array "(PyArrayObject*)"(PyObject* new_reference)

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


cdef inline PyObject* blank_view(int ndim, int code, int flags) except NULL:
    """Room for exactly `ndim` dimensions, which Cython's own constructor cannot give. Not yet an object."""
    cdef PyObject* memory
    with cython.critical_section(books):
        if ndim < SPARE_DIMS and spare_count[ndim]:
            spare_count[ndim] -= 1
            memory = spares[ndim][spare_count[ndim]]
        else:
            memory = <PyObject*>PyObject_Malloc(header_size + 2 * ndim * sizeof(Py_ssize_t))
    if memory == NULL:
        raise MemoryError
    weak_list(memory)[0] = NULL
    (<View>memory).item_bytes = dtype_table[code].itemsize
    (<View>memory).dimensions = ndim
    (<View>memory).code = code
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
    if weak_list(memory)[0]:
        PyObject_ClearWeakRefs(memory)
    with cython.critical_section(books):
        if ndim < SPARE_DIMS and spare_count[ndim] < SPARES:
            spares[ndim][spare_count[ndim]] = memory
            spare_count[ndim] += 1
        else:
            PyObject_Free(memory)
        if allocation:
            allocation.buffers -= flags & COUNTED != 0 and allocation.buffers > 0
            allocation.leases -= flags & EXPORTED != 0
            drop_view(allocation)


(<PyTypeObject*>View).tp_dealloc = destroy


cdef void set_buffer_type(type cls) noexcept:
    global buffer_type
    buffer_type = <PyTypeObject*>cls
    buffer_type.tp_dealloc = destroy


cdef View new_buffer(
    Owner owner, Place place, int code, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment, bint zeroed
):
    cdef Py_ssize_t nbytes = checked_nbytes(shape, ndim, dtype_table[code].itemsize)
    cdef PyObject* memory = blank_view(ndim, code, COUNTED)
    cdef Layout layout = layout_of(<View>memory)
    cdef int axis
    for axis in range(ndim):
        layout.shape[axis] = shape[axis]
    pack_strides(&layout, fortran)
    (<View>memory).allocation = NULL
    try:
        with cython.critical_section(books):
            attach(<View>memory, allocate(owner, place, nbytes, alignment, zeroed))
    finally:
        if (<View>memory).allocation == NULL:
            PyObject_Free(memory)
    (<View>memory).data = (<View>memory).allocation.address
    return PyObject_Init(memory, buffer_type)


cdef View view_of(Allocation* allocation, Layout* layout, int code, int flags):
    """A `Buffer` if `flags` has COUNTED. The layout must be known to lie inside the allocation."""
    cdef PyObject* memory = blank_view(layout.ndim, code, flags)
    cdef Py_ssize_t* dims = &(<View>memory).dims[0]
    cdef int axis
    for axis in range(layout.ndim):
        dims[axis] = layout.shape[axis]
        dims[layout.ndim + axis] = layout.strides[axis]
    (<View>memory).data = layout.data
    with cython.critical_section(books):
        if allocation.views and not allocation.buffers:
            (<View>memory).flags &= ~COUNTED  # A new view must not revive a freed allocation.
        attach(<View>memory, allocation)
    return PyObject_Init(memory, buffer_type if flags & COUNTED else <PyTypeObject*>View)


cdef View shadow_of(View view):
    """The same view for queued work, which must not hide that users have dropped the allocation."""
    cdef Layout layout = layout_of(view)
    return view_of(view.allocation, &layout, view.code, view.flags & READONLY)


cdef cnp.ndarray array_over(Layout* layout, int code, bint writable, object base):
    """An ndarray over the layout. With no `base` to keep the memory, it must not reach users."""
    Py_INCREF(<object>dtype_table[code].descr)
    cdef PyObject* array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype_table[code].descr, layout.ndim, layout.shape, layout.strides,
        layout.data, cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL,
    )
    if base is not None:
        Py_INCREF(base)
        cnp.PyArray_SetBaseObject(<cnp.ndarray>array, base)
    return take_array(array)


cdef cnp.ndarray new_array(int code, Py_ssize_t* shape, int ndim, bint fortran):
    """An ndarray with NumPy's own memory."""
    Py_INCREF(<object>dtype_table[code].descr)
    return take_array(PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype_table[code].descr, ndim, shape, NULL, NULL, fortran, NULL
    ))


cdef str describe(View view, object role):
    subject = "the buffer" if role is None else f"operand {role!r}"
    return (
        f"{subject} ({descr_of(view.code)} {as_tuple(&view.dims[0], view.dimensions)}, "
        f"{place_of(view.allocation).kind} allocation {view.allocation.id} of domain {owner_of(view).name!r})"
    )


cdef int refuse_freed(View view, object role) except -1:
    raise FreedError(
        f"{describe(view, role)} was used after free(). Allocate a new one, or free it later.",
        operand=role, allocation_id=view.allocation.id, domain=owner_of(view),
    )

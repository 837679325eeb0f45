"""Views: the compact objects that refer to allocations. `Buffer` adds the methods that users call."""

cimport cython
cimport numpy as cnp
from cpython.object cimport (
    Py_TPFLAGS_BASETYPE, Py_TPFLAGS_HAVE_GC, Py_TYPE, PyObject, PyTypeObject, visitproc,
)
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF

from allocdom._core.array.dtypes cimport descr_of, dtype_table
from allocdom._core.array.layout cimport as_tuple, checked_nbytes, pack_strides
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.ownership.allocation cimport COLLECTABLE, allocate, drop_view, place_of

from allocdom.errors import FreedError

cnp.import_array()


cdef extern from "Python.h":
    void* PyObject_Malloc(size_t size)
    void PyObject_Free(void* memory)
    PyObject* PyObject_Init(PyObject* memory, PyTypeObject* cls)
    void PyObject_ClearWeakRefs(PyObject* referent)

    PyObject* PyUnstable_Object_GC_NewWithExtraData(PyTypeObject* cls, size_t extra) except NULL
    void PyObject_GC_Track(PyObject* value)
    void PyObject_GC_UnTrack(PyObject* value)
    void PyObject_GC_Del(PyObject* value)

    ctypedef struct PyType_Slot:
        int slot
        void* pfunc

    ctypedef struct PyType_Spec:
        const char* name
        int basicsize, itemsize
        unsigned int flags
        PyType_Slot* slots

    enum: Py_tp_dealloc, Py_tp_traverse, Py_TPFLAGS_DISALLOW_INSTANTIATION, Py_TPFLAGS_IMMUTABLETYPE
    PyObject* PyType_FromSpecWithBases(PyType_Spec* specification, PyObject* base) except NULL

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


cdef inline void fill_header(PyObject* memory, int ndim, int dtype_id, int flags) noexcept:
    weak_list(memory)[0] = NULL
    (<View>memory).item_bytes = dtype_table[dtype_id].itemsize
    (<View>memory).dimensions = ndim
    (<View>memory).dtype_id = dtype_id
    (<View>memory).flags = flags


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
    fill_header(memory, ndim, dtype_id, flags)
    return memory


cdef inline void attach(View view, Allocation* allocation) noexcept:
    view.allocation = allocation
    allocation.views += 1
    allocation.buffers += view.flags & COUNTED != 0


cdef inline void detach(Allocation* allocation, int flags) noexcept:
    allocation.buffers -= flags & COUNTED != 0 and allocation.buffers > 0
    allocation.leases -= flags & EXPORTED != 0
    drop_view(allocation)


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
        detach(allocation, flags)


(<PyTypeObject*>View).tp_dealloc = destroy


# The owner of adopted memory may keep a buffer over it, which makes a cycle. To show that to the garbage collector,
# each view of a COLLECTABLE allocation has a reference to the allocation's keeper, stored after its strides. Leases
# hide their views from the collector, so the owner outlives them. Only these views pay, by being of a subtype:
# Python assumes a collector's header on every instance of a collected type, whatever `tp_is_gc` says.

cdef inline PyObject** keeper_slot(PyObject* view) noexcept:
    return <PyObject**>(&(<View>view).dims[0] + 2 * (<View>view).dimensions)


cdef int visit_keeper(PyObject* view, visitproc visit, void* context) noexcept:
    return visit(keeper_slot(view)[0], context) or visit(<PyObject*>Py_TYPE(<object>view), context)


cdef void destroy_collectable(PyObject* view) noexcept:
    cdef PyTypeObject* cls = Py_TYPE(<object>view)
    PyObject_GC_UnTrack(view)
    PyObject_ClearWeakRefs(view)
    with cython.critical_section(bookkeeping_lock):
        detach((<View>view).allocation, (<View>view).flags)
    Py_XDECREF(keeper_slot(view)[0])
    PyObject_GC_Del(view)
    Py_XDECREF(<PyObject*>cls)


cdef PyTypeObject* collectable_subtype(PyTypeObject* base, const char* name) except NULL:
    cdef PyType_Slot[3] slots = [
        PyType_Slot(Py_tp_dealloc, <void*>destroy_collectable), PyType_Slot(Py_tp_traverse, <void*>visit_keeper),
        PyType_Slot(0, NULL),
    ]
    cdef PyType_Spec specification = PyType_Spec(
        name, 0, 0, Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, &slots[0]
    )
    cdef unsigned long sealed = ~base.tp_flags & Py_TPFLAGS_BASETYPE
    base.tp_flags |= sealed
    try:
        return <PyTypeObject*>PyType_FromSpecWithBases(&specification, <PyObject*>base)
    finally:
        base.tp_flags &= ~sealed


cdef PyTypeObject* collectable_view_type = collectable_subtype(<PyTypeObject*>View, "allocdom.CollectableView")


cdef int set_buffer_type(type cls) except -1:
    global buffer_type, collectable_buffer_type
    buffer_type = <PyTypeObject*>cls
    buffer_type.tp_dealloc = destroy
    collectable_buffer_type = collectable_subtype(buffer_type, "allocdom.CollectableBuffer")
    return 0


cdef PyObject* blank_collectable_view(PyObject* keeper, int ndim, int dtype_id, int flags) except NULL:
    cdef PyObject* view = PyUnstable_Object_GC_NewWithExtraData(
        collectable_buffer_type if flags & COUNTED else collectable_view_type, 2 * ndim * sizeof(Py_ssize_t)
    )
    fill_header(view, ndim, dtype_id, flags)
    Py_XINCREF(keeper)
    keeper_slot(view)[0] = keeper  # The type's own room for one dimension is to spare.
    PyObject_GC_Track(view)
    return view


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
        if allocation.flags & COLLECTABLE and allocation.keeper:
            memory = blank_collectable_view(allocation.keeper, layout.ndim, dtype_id, flags)
        else:
            memory = PyObject_Init(
                blank_view(layout.ndim, dtype_id, flags), buffer_type if flags & COUNTED else <PyTypeObject*>View
            )
        if allocation.views and not allocation.buffers:
            (<View>memory).flags &= ~COUNTED  # A new view must not revive a freed allocation.
        attach(<View>memory, allocation)
    cdef Py_ssize_t* dims = &(<View>memory).dims[0]
    for axis in range(layout.ndim):
        dims[axis] = layout.shape[axis]
        dims[layout.ndim + axis] = layout.strides[axis]
    (<View>memory).data = layout.data
    return steal_view(memory)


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

cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.allocation cimport Allocation


cdef class View

cdef extern from *:
    # These take a reference over, with no change to its count.
    object steal "(PyObject*)"(PyObject* reference)
    View steal_view "(void*)"(PyObject* reference)

cdef enum:
    READONLY = 1
    COUNTED = 2   # it is one of its allocation's `buffers`
    EXPORTED = 4  # it has exported the buffer protocol, and is a lease until it dies


cdef class View:
    cdef Allocation* allocation
    cdef char* data
    cdef object __weakref__
    cdef int item_bytes
    cdef unsigned char dimensions
    cdef unsigned char dtype_id
    cdef unsigned char flags
    cdef Py_ssize_t dims[2]  # the shape, then the strides: the object is allocated as long as they need


cdef PyTypeObject* buffer_type
cdef PyTypeObject* collectable_buffer_type

cdef int set_buffer_type(type cls) except -1
cdef PyObject* new_buffer(
    Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment, bint zeroed
) except NULL
cdef View view_of(Allocation* allocation, Layout* layout, int dtype_id, int flags)
cdef View uncounted_view(View view)
cdef cnp.ndarray array_over(Layout* layout, int dtype_id, bint writable, object base)
cdef PyObject* new_array(int dtype_id, Py_ssize_t* shape, int ndim, bint fortran) except NULL
cdef int refuse_freed(View view, object role) except -1
cdef str describe(View view, object role)


cdef inline bint is_buffer(object value) noexcept:
    return Py_TYPE(value) == buffer_type or Py_TYPE(value) == collectable_buffer_type


cdef inline Layout layout_of(View view) noexcept:
    return Layout(view.data, &view.dims[0], &view.dims[0] + view.dimensions, view.dimensions, view.item_bytes)


cdef inline Layout layout_of_array(cnp.ndarray array) noexcept:
    return Layout(
        <char*>cnp.PyArray_DATA(array), <Py_ssize_t*>cnp.PyArray_DIMS(array),
        <Py_ssize_t*>cnp.PyArray_STRIDES(array), cnp.PyArray_NDIM(array), cnp.PyArray_ITEMSIZE(array),
    )


cdef inline int check_not_freed(View view, object role) except -1:
    return refuse_freed(view, role) if view.allocation.buffers == 0 else 0


cdef inline Owner owner_of(View view):
    return <Owner>view.allocation.domain

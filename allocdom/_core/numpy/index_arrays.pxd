from cpython.object cimport PyObject

from allocdom._core.array.layout cimport tuple_items
from allocdom._core.ownership.view cimport View


cdef bint is_index_array(object item) except -1
cdef object gather(View view, object index)
cdef int scatter(View view, object index, object value) except -1


cdef inline bint is_basic_item(PyObject* item) except -1:
    return (
        type(<object>item) is int or type(<object>item) is slice or item == <PyObject*>None
        or item == <PyObject*>Ellipsis or not is_index_array(<object>item)
    )


cdef inline bint is_basic(object index) except -1:
    """Whether the index has no mask and no array of positions, so that it names a view or an element."""
    cdef Py_ssize_t i
    if not isinstance(index, tuple):
        return is_basic_item(<PyObject*>index)
    for i in range(len(<tuple>index)):
        if not is_basic_item(tuple_items(index)[i]):
            return False
    return True

from allocdom._core.dispatch.call cimport Call
from allocdom._core.ownership.view cimport View, is_buffer


cdef enum:
    SCALAR = 128  # among a view's flags: it stands for one of NumPy's scalars, which never change


cdef object as_buffers(Call* call, list holder)
cdef object without_views(object result, list views, str name)
cdef int store_results(Call* call, Py_ssize_t first, object result) except -1
cdef object add_planned_results(Call* call, object planned)


cdef inline object marked_as_scalar(object result):
    """For a new result. NumPy gives a scalar in the place of one that has no axes."""
    if is_buffer(result) and (<View>result).dimensions == 0:
        (<View>result).flags |= SCALAR
    return result

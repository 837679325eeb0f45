from allocdom._core.dispatch.call cimport Call


cdef object as_buffers(Call* call, list holder)
cdef object without_views(object result, list views, str name)
cdef int store_results(Call* call, Py_ssize_t first, object result) except -1
cdef object add_planned_results(Call* call, object planned)

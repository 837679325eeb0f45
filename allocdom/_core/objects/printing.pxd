from allocdom._core.ownership.view cimport View


cdef str buffer_repr(View view)
cdef str buffer_str(View view)
cdef str buffer_format(View view, str specification)

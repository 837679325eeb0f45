from allocdom._core.ownership.view cimport View


cdef object call_on_outlines(object function, tuple args, dict kwargs)
cdef object rearranged(object function, View view, tuple args, dict kwargs)

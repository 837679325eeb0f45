from allocdom._core.ownership.view cimport View


cdef object own_routine(str name)
cdef object call_numpy(View like, object function, object types, tuple args, dict kwargs)

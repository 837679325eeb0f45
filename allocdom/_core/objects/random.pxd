from allocdom._core.ownership.view cimport View


cdef int draw(View buffer, object generator, str method, double offset, double scale) except -1

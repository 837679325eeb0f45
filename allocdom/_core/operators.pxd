from allocdom._core.view cimport View


cdef dict operator_table


cdef class Operators(View):
    pass

from allocdom._core.objects.view_methods cimport ViewMethods


cdef class ArrayMethods(ViewMethods):
    pass

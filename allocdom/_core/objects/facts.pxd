from allocdom._core.array.layout cimport Layout, element_count, is_packed
from allocdom._core.objects.array_methods cimport ArrayMethods
from allocdom._core.ownership.view cimport View, layout_of


cdef class Facts(ArrayMethods):
    pass


cdef inline bint packed(View view, bint fortran) noexcept:
    cdef Layout layout = layout_of(view)
    return is_packed(&layout, fortran)


cdef inline Py_ssize_t size_of(View view) noexcept:
    cdef Layout layout = layout_of(view)
    return element_count(&layout)

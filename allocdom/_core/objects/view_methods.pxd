from allocdom._core.array.layout cimport Dims, Layout
from allocdom._core.objects.operators cimport Operators
from allocdom._core.ownership.view cimport COUNTED, READONLY, View, check_not_freed, view_of


cdef class ViewMethods(Operators):
    pass


cdef View transposed(View view, object axes)


cdef inline Layout scratch_layout(Dims* dims) noexcept:
    return Layout(NULL, &dims.shape[0], &dims.strides[0], 0, 0)


cdef inline View derive(View view, Layout* layout, int dtype_id):
    check_not_freed(view, None)
    return view_of(view.allocation, layout, dtype_id, COUNTED | view.flags & READONLY)

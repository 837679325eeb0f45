from allocdom._core.array.layout cimport Layout
from allocdom._core.memory.places cimport Place


cdef object region_of(Layout* layout, int dtype_id, Place place)

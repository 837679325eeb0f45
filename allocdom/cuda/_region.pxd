from allocdom._core.layout cimport Layout
from allocdom._core.places cimport Place


cdef object region_of(Layout* layout, int code, Place place)

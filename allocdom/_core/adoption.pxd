from allocdom._core.budget cimport Owner
from allocdom._core.layout cimport Layout
from allocdom._core.places cimport Place
from allocdom._core.view cimport View


cdef View adopt_layout(Owner owner, Place place, Layout* layout, int code, bint readonly, object keeper)
cdef View adopt_object(Owner owner, object source)

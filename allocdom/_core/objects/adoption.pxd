from allocdom._core.array.layout cimport Layout
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.view cimport View


cdef View adopt_layout(Owner owner, Place place, Layout* layout, int dtype_id, bint readonly, object keeper)
cdef View adopt_object(Owner owner, object source)

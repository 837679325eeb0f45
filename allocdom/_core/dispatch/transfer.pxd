from allocdom._core.budgets.budget cimport Owner
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.view cimport View


cdef int assign(View target, object value, bint counted, object stream, object wait) except -1
cdef object duplicate(object source, Owner domain, Place place, int dtype_id, bint fortran, object stream, object wait)
cdef object read_element(View view, char* data)
cdef int write_element(View view, char* data, object value) except -1

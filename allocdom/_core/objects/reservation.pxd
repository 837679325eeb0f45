from allocdom._core.budgets.budget cimport Owner


cdef object new_reservation(Owner domain, object size, object name, object wait)
cdef object new_charge(Owner domain, object nbytes, int kind)
cdef object bind_function(Owner domain, object function)

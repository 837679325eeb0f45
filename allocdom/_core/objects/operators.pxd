from allocdom._core.ownership.view cimport View

# Calls a ufunc: (ufunc, a, b, out). `b` is ABSENT if there is one input.
ctypedef object (*Applier)(object, object, object, object)

cdef object ABSENT
cdef dict operator_table


cdef class Operators(View):
    pass


cdef void set_applier(Applier applier) noexcept

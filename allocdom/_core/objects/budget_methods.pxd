from allocdom._core.budgets.budget cimport Owner


cdef class BudgetMethods(Owner):
    pass

cimport numpy as cnp

from allocdom._core.ownership.allocation cimport Allocation
from allocdom._core.ownership.budget cimport Owner
from allocdom._core.ownership.view cimport View


cdef object borrow_handler(Owner owner)
cdef void retire_handler() noexcept
cdef int raise_refusal(object capsule) except -1
cdef object install(object capsule)
cdef Allocation* allocation_of_array(object array) noexcept
cdef View claim_array(cnp.ndarray array, Owner owner)

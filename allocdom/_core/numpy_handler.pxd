cimport cython
cimport numpy as cnp

from allocdom._core.budget cimport Owner
from allocdom._core.view cimport View


@cython.final
cdef class Handler:
    cdef Owner owner
    cdef object refusal  # the last reason for giving NumPy no memory
    cdef void* table[24]  # NumPy's PyDataMem_Handler


cdef object capsule_of(Handler handler)
cdef object install(object capsule)
cdef View claim_array(cnp.ndarray array, Owner owner)

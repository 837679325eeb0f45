from allocdom._gpu.launches cimport Placed


cdef bint copy_and_wait(object gpu, Placed target, Placed source, list leases) except -1

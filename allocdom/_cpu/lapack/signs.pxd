from allocdom._cpu.kernels cimport Job


cdef double complex fix_sign(Job* job, void* vector, Py_ssize_t stride, Py_ssize_t length) noexcept nogil

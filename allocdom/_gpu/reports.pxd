cimport cython
from libc.stdint cimport uint64_t

from allocdom._core.memory.pool cimport Pool


@cython.final
cdef class Reports:
    cdef Pool pool

    cdef uint64_t take(self, Py_ssize_t nbytes) except 0
    cdef object read_and_return(self, uint64_t address, Py_ssize_t nbytes)

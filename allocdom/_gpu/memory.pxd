from libc.stdint cimport uint64_t

from allocdom._core.memory.source cimport Source


cdef class GpuSource(Source):
    cdef object gpu  # its Device, once a place has it


cdef class SlabSource(GpuSource):
    cdef object allocate, free

cimport cython

from allocdom._core.base.system cimport pthread_t
from allocdom._core.dispatch.queue cimport Work
from allocdom._gpu.commands cimport CommandQueue
from allocdom._gpu.launches cimport Launch
from allocdom._gpu.reports cimport Reports


@cython.final
cdef class Point:
    cdef object marker  # None until someone needs one
    cdef int launches   # that end here
    cdef bint passed, watched
    cdef double first_waited


cdef class GpuStream(CommandQueue):
    cdef bint is_private      # nobody else can queue commands on it
    cdef Point open_point     # that more brief work may join, or None
    cdef pthread_t issuer     # the thread that is queueing commands
    cdef unsigned int launches
    cdef dict arenas          # weak references, by domain and kind
    cdef Reports reports

    cdef int set_up(self, object device) except -1
    cdef int share(self) except -1
    cdef Work submit(self, Launch launch, list reads, list writes, double deadline)
    cdef int wait_until_ended(self, Work work) except -1

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport Layout
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.call cimport Call
from allocdom._core.memory.places cimport Place
from allocdom._gpu.commands cimport CommandQueue


cdef enum:
    INLINE_SLOTS = 12

# An operand, as far as its plan depends on it.
cdef struct Placed:
    Layout* layout
    int dtype_id
    PyObject* place  # borrowed; NULL for a number
    bint written, fresh


@cython.final
cdef class Program:
    cdef object plan
    cdef tuple steps
    cdef Py_ssize_t scratch_bytes, staging_bytes, report_bytes


@cython.final
cdef class Launch:
    cdef Program program  # or None, if there is nothing to queue
    cdef uint64_t* addresses
    cdef uint64_t inline_addresses[INLINE_SLOTS]
    cdef Owner domain     # which pays for the scratch
    cdef bint is_brief    # so that what comes before it can share its marker
    cdef list kept        # what must live until it has ended, or None
    cdef object point     # where it ends in its stream

    cdef int keep(self, object value) except -1


cdef Launch launch_of_call(CommandQueue stream, Call* call)
cdef Launch launch_of_copy(CommandQueue stream, Placed* source_and_target, Owner domain)
cdef Launch launch_of_steps(tuple steps)


cdef inline bint is_reached(CommandQueue stream, Place place) noexcept:
    return place is stream.device_place or (
        place.host_maps and place.address_space is stream.device_place.address_space
    )

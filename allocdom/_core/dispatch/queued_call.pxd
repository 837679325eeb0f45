from libc.stdint cimport uint64_t

from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.operation cimport MAX_OPTIONS_BYTES, Operation
from allocdom._core.dispatch.queue cimport Queue, Work
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.view cimport View


cdef class Task(Work):
    cdef Call call
    cdef Operation operation
    cdef char options[MAX_OPTIONS_BYTES]
    cdef object domain, name, payload


cdef View borrow_block(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place)
cdef View allocate_on(
    Queue queue, Owner owner, Place place, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, uint64_t alignment
)
cdef int enqueue(Call* call) except -1

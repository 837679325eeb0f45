from allocdom._core.dispatch.call cimport Call, Runner
from allocdom._core.dispatch.queue cimport Work
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.view cimport View


cdef class Task(Work):
    cdef Call call
    cdef Runner runner
    cdef object domain, name, payload


cdef View borrow_block(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place)
cdef int enqueue(Call* call, Runner runner) except -1

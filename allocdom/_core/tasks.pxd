from allocdom._core.call cimport Call, Runner
from allocdom._core.places cimport Place
from allocdom._core.view cimport View
from allocdom._core.work cimport Work


cdef class Task(Work):
    cdef Call call
    cdef Runner runner
    cdef object domain, name, payload


cdef View borrow_block(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Place place)
cdef int enqueue(Call* call, Runner runner) except -1

from cpython.object cimport PyObject

from allocdom._core.dispatch.call cimport FRESH, WRITES, Call, Operand, append, append_new, new_memory, result_place
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.dispatch.queue cimport Queue
from allocdom._core.dispatch.queued_call cimport borrow_block
from allocdom._core.memory.places cimport Place

cdef str RESULT

cdef object perform(Operation operation, a, b, c, void* options, out, domain, stream, wait)
cdef Operand* check_out(Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim) except NULL


cdef inline Operand* add_result(
    Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place
) except NULL:
    """A fresh buffer in the acting domain, or an ndarray if there is none. `place` may be None."""
    cdef PyObject* chosen = result_place(call) if place is None and call.domain else <PyObject*>place
    cdef PyObject* role = <PyObject*>RESULT
    if call.queue and call.domain and (<Queue>call.queue).device_place is not None:
        borrowed = borrow_block(call, dtype_id, shape, ndim, fortran, <Place>chosen)
        if borrowed is not None:
            return append(call, borrowed, True, dtype_id, <str>role, WRITES | FRESH)
    return append_new(
        call, new_memory(call, dtype_id, shape, ndim, fortran, <Place>chosen), call.domain != NULL, dtype_id, <str>role,
        WRITES | FRESH
    )


cdef inline Operand* result_or_out(
    Call* call, Operand* out, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran
) except NULL:
    if out == NULL:
        return add_result(call, dtype_id, shape, ndim, fortran, None)
    return check_out(call, out, dtype_id, shape, ndim)

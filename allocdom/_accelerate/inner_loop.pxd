from allocdom._accelerate.replay cimport LoopCall
from allocdom._core.dispatch.operation cimport MAX_OPTIONS_BYTES
from allocdom._core.dispatch.signature cimport MAX_OPERANDS
from allocdom._cpu.host_routine cimport HostRoutine

# How one of NumPy's arguments becomes an operand. A vector's form says which axis it lacks; a number lacks both.
cdef enum Form:
    AS_GIVEN, ROW, COLUMN, NUMBER

# Decides from NumPy's lengths, of which the first is the batch's, whether a call is worth a closer look.
ctypedef bint (*Filter)(const Py_ssize_t* lengths) noexcept nogil
# Decides whether rounding may have settled the results for one matrix, so that NumPy has to give its own.
ctypedef bint (*Doubt)(LoopCall* call, Py_ssize_t matrix, int dtype_id) noexcept nogil


cdef class Replacement:
    cdef readonly str function  # as users know it
    cdef readonly object gufunc
    cdef readonly str signature, dtypes
    cdef HostRoutine routine
    cdef char options[MAX_OPTIONS_BYTES]
    cdef int arguments[MAX_OPERANDS]  # NumPy's, for each operand of the routine
    cdef Form forms[MAX_OPERANDS]
    cdef Filter may_win
    cdef Doubt is_in_doubt
    cdef int reported_flags  # the floating-point exceptions that NumPy would tell the user of

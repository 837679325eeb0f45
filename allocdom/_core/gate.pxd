from cpython.object cimport PyObject

from allocdom._core.access cimport Hold, deadline_of
from allocdom._core.allocation cimport ADOPTED, Allocation
from allocdom._core.layout cimport Layout, may_share
from allocdom._core.places cimport Place
from allocdom._core.work cimport Work


cdef enum:
    INLINE_OPERANDS = 6

cdef enum:
    READS = 1
    WRITES = 2
    FRESH = 4  # a result that nobody else can see yet

cdef struct Operand:
    Layout layout
    PyObject* source  # a View or an ndarray
    PyObject* role    # its name in messages; borrowed
    int code
    int mode
    Allocation* allocation  # NULL for an ndarray

# The settings of all operations. Each reads the ones that it has set.
cdef struct Options:
    int code  # the dtype to compute in
    int method, transposition, axis
    bint lower, check_finite, unit_diagonal, raises, inverts, vector, has_weight, has_bias
    double alpha[2]
    double beta[2]

cdef struct Call

ctypedef int (*Runner)(Call* call) except -1
ctypedef bint (*Shortcut)(Call* call) noexcept

cdef struct Call:
    PyObject* name     # borrowed
    PyObject* domain   # the acting domain, or NULL; borrowed
    PyObject* queue    # or NULL
    PyObject* scratch  # a list, or NULL
    PyObject* payload  # for the runner, or NULL; borrowed
    double deadline
    bint host_only     # it has no CUDA form
    bint any_domain    # it may join unrelated domains
    bint any_kind      # it only moves data, so it can reach all memory
    bint borrows       # a result has a block that earlier work on the queue still uses
    Hold* holds        # one for each operand there was when they were taken, or NULL before that
    int hold_count
    bint counted       # in the domains' reads and writes
    int count
    Operand* operands
    Options options
    Operand storage[INLINE_OPERANDS]


cdef class Task(Work):
    cdef Call call
    cdef Runner runner
    cdef object domain, name, payload


cdef int set_context(Call* call, object domain, object stream) except -1
cdef int make_room(Call* call, Py_ssize_t operands) except -1
cdef Operand* add_operand(Call* call, object value, str role, int mode) except NULL
cdef int admit(Call* call) except -1
cdef PyObject* result_place(Call* call) noexcept
cdef Operand* add_result(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Place place) except NULL
cdef Operand* result_or_out(Call* call, Operand* out, int code, Py_ssize_t* shape, int ndim, bint fortran) except NULL
cdef int run(Call* call, Runner runner, Shortcut shortcut=*) except -1
cdef void end(Call* call) noexcept
cdef object new_scratch(Call* call, int code, Py_ssize_t* shape, int ndim, bint fortran, Layout* layout)
cdef Place place_of_operand(Operand* operand)
cdef bint can_overwrite(Call* call, object value) noexcept


cdef inline void begin(Call* call, str name) noexcept:
    """Must be followed by `end`, whatever happens in between."""
    call.name = <PyObject*>name
    call.domain = call.queue = call.scratch = call.payload = NULL
    call.deadline = 0
    call.any_domain = call.any_kind = call.borrows = call.host_only = False
    call.holds = NULL
    call.counted = True
    call.count = 0
    call.operands = call.storage


cdef inline int configure(Call* call, object domain, object stream, object wait) except -1:
    call.deadline = deadline_of(wait)
    return 0 if domain is None and stream is None else set_context(call, domain, stream)


cdef inline bint operands_may_share(Operand* a, Operand* b) noexcept:
    if (a.mode | b.mode) & FRESH:
        return False
    if (
        a.allocation != b.allocation and a.allocation != NULL and b.allocation != NULL
        and not (a.allocation.flags | b.allocation.flags) & ADOPTED
    ):
        return False
    return may_share(&a.layout, &b.layout)

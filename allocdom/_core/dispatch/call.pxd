cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from allocdom._core.array.dtypes cimport UNSTORABLE, Element, array_dtype_id, dtype_table, pack_number
from allocdom._core.array.layout cimport Layout, may_share
from allocdom._core.base.waiting cimport deadline_of
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.queue cimport Queue
from allocdom._core.memory.places cimport DEVICE_ONLY, SHARED, Place, host_place
from allocdom._core.ownership.allocation cimport ADOPTED, Allocation, borrowed_place
from allocdom._core.ownership.holds cimport Hold
from allocdom._core.ownership.view cimport View, is_buffer, layout_of, layout_of_array, new_array, new_buffer, steal


cdef enum:
    INLINE_OPERANDS = 6

cdef enum:
    READS = 1
    WRITES = 2
    FRESH = 4  # a result that nobody else can see yet
    OWNED = 8  # the call has a reference of its own to the source

cdef struct Operand:
    Layout layout
    PyObject* source  # a View, an ndarray or a number
    PyObject* role    # its name in messages; borrowed
    int dtype_id
    int mode
    Allocation* allocation  # NULL unless it is a View

cdef struct Call:
    PyObject* operation  # borrowed
    PyObject* name     # the operation's; borrowed
    PyObject* domain   # the acting domain, or NULL; borrowed
    PyObject* queue    # or NULL
    PyObject* scratch  # a list, or NULL
    PyObject* payload  # an object that the operation needs when it runs, or NULL; borrowed
    void* options      # the operation's own struct
    int dtype_id       # the dtype to compute in
    double deadline
    bint host_only     # no accelerator can run it
    bint any_domain    # it may join unrelated domains
    bint any_kind      # it only moves data, so it can reach all memory
    bint borrows       # a result has a block that earlier work on the queue still uses
    Hold* holds        # one for each operand there was when they were taken, or NULL before that
    int hold_count
    bint counted       # in the domains' reads and writes
    int count
    Operand* operands
    Operand storage[INLINE_OPERANDS]


cdef int set_context(Call* call, object domain, object stream) except -1
cdef int make_room(Call* call, Py_ssize_t operands) except -1
cdef Operand* add_unusual(Call* call, object value, str role, int mode) except NULL
cdef Place place_of_operand(Operand* operand)
cdef bint can_overwrite(Call* call, object value) noexcept
cdef object new_scratch(Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Layout* layout)
cdef int add_holds(Call* call) except -1
cdef void release_resources(Call* call) noexcept


cdef inline void begin(Call* call, str name) noexcept:
    """Must be followed by `end`, whatever happens in between."""
    call.name = <PyObject*>name
    call.domain = call.queue = call.scratch = call.payload = call.operation = NULL
    call.deadline = 0
    call.any_domain = call.any_kind = call.borrows = call.host_only = False
    call.holds = NULL
    call.counted = True
    call.count = 0
    call.operands = call.storage


cdef inline int configure(Call* call, object domain, object stream, object wait) except -1:
    call.deadline = deadline_of(wait)
    return 0 if domain is None and stream is None else set_context(call, domain, stream)


cdef inline void end(Call* call) noexcept:
    cdef int i
    if call.holds != NULL or call.queue != NULL or call.scratch != NULL:
        release_resources(call)
    for i in range(call.count):
        if call.operands[i].mode & OWNED:
            Py_XDECREF(call.operands[i].source)
    if call.operands != call.storage:
        PyMem_Free(call.operands)


cdef inline Operand* append_borrowed(
    Call* call, PyObject* source, bint is_view, int dtype_id, str role, int mode
) noexcept:
    cdef Operand* operand = &call.operands[call.count]
    call.count += 1
    operand.source = source
    operand.role = <PyObject*>role
    operand.dtype_id = dtype_id
    operand.mode = mode
    if is_view:
        operand.allocation = (<View>source).allocation
        operand.layout = layout_of(<View>source)
    else:
        operand.allocation = NULL
        operand.layout = layout_of_array(<cnp.ndarray>source)
    return operand


cdef inline Operand* append_new(Call* call, PyObject* source, bint is_view, int dtype_id, str role, int mode) noexcept:
    """Takes the reference over."""
    return append_borrowed(call, source, is_view, dtype_id, role, mode | OWNED)


cdef inline Operand* append(Call* call, object source, bint is_view, int dtype_id, str role, int mode) noexcept:
    Py_INCREF(source)
    return append_new(call, <PyObject*>source, is_view, dtype_id, role, mode)


cdef inline object hand_over(Operand* result):
    """The operand's object, for returning once the call has run."""
    cdef PyObject* source = result.source
    if not result.mode & FRESH:
        return <object>source  # Keep this reference: the hold points into the view's shape.
    result.source = NULL
    return steal(source)


cdef inline object hand_over_or_number(Operand* result):
    """As in NumPy, a new plain array with no axes becomes a scalar."""
    if result.layout.ndim or result.allocation or not result.mode & FRESH:
        return hand_over(result)
    return cnp.PyArray_ToScalar(result.layout.data, <cnp.ndarray>result.source)


cdef inline Operand* add_operand(Call* call, object value, str role, int mode) except NULL:
    """The caller keeps `value` alive until the call ends."""
    if is_buffer(value):
        return append_borrowed(call, <PyObject*>value, True, (<View>value).dtype_id, role, mode)
    cdef int dtype_id = array_dtype_id(<cnp.ndarray>value) if cnp.PyArray_CheckExact(value) else <int>UNSTORABLE
    if dtype_id == UNSTORABLE or (mode & WRITES and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)):
        return add_unusual(call, value, role, mode)
    return append_borrowed(call, <PyObject*>value, False, dtype_id, role, mode)


cdef inline Operand* add_number(Call* call, object value, int dtype_id, Element* storage, str role) except NULL:
    """An input that needs no array around it. It and `storage` must last as long as the call."""
    pack_number(dtype_id, storage, value)
    cdef Operand* operand = &call.operands[call.count]
    call.count += 1
    operand.layout = Layout(<char*>storage, NULL, NULL, 0, dtype_table[dtype_id].itemsize)
    operand.source, operand.role, operand.allocation = <PyObject*>value, <PyObject*>role, NULL
    operand.dtype_id, operand.mode = dtype_id, READS
    return operand


cdef inline PyObject* result_place(Call* call) noexcept:
    """Where results go; borrowed. Shared memory costs a file for each allocation, so no result gets it unasked."""
    cdef PyObject* first = NULL
    cdef Allocation* allocation
    cdef int i
    for i in range(call.count):
        allocation = call.operands[i].allocation
        if allocation:
            if allocation.flags & DEVICE_ONLY:
                return borrowed_place(allocation)
            if first == NULL:
                first = borrowed_place(allocation)
    if first:
        return <PyObject*>host_place if (<Place>first).allocation_flags & SHARED else first
    if call.queue and (<Queue>call.queue).device_place is not None:
        return <PyObject*>(<Queue>call.queue).device_place
    first = <PyObject*>(<Owner>call.domain).default_place
    return <PyObject*>host_place if (<Place>first).allocation_flags & (DEVICE_ONLY | SHARED) else first


cdef inline PyObject* new_memory(
    Call* call, int dtype_id, Py_ssize_t* shape, int ndim, bint fortran, Place place
) except NULL:
    """A new reference."""
    cdef PyObject* domain = call.domain
    if domain == NULL:
        return new_array(dtype_id, shape, ndim, fortran)
    return new_buffer(<Owner>domain, place, dtype_id, shape, ndim, fortran, (<Owner>domain).default_alignment, False)


cdef inline bint operands_may_share(Operand* a, Operand* b) noexcept:
    if (a.mode | b.mode) & FRESH:
        return False
    if (
        a.allocation != b.allocation and a.allocation != NULL and b.allocation != NULL
        and not (a.allocation.flags | b.allocation.flags) & ADOPTED
    ):
        return False
    return may_share(&a.layout, &b.layout)

cdef enum:
    WORKSPACE_BYTES = 2 << 20
    ONE_THREAD = 0  # as `multiple`: the items must not be shared

# Handles items [start, stop). `workspace` is the running thread's own, of WORKSPACE_BYTES.
ctypedef void (*Body)(void* context, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil

cdef int team_size

cdef int run_items(
    Body body, void* context, Py_ssize_t count, double item_nanoseconds, Py_ssize_t multiple, bint interruptible
) except -1
cdef void spread(
    Body body, void* context, Py_ssize_t count, double item_nanoseconds, Py_ssize_t multiple, void* workspace
) noexcept nogil

from allocdom._core.array.layout cimport MAX_DIMS, Layout


cdef enum:
    MAX_LOOP_OPERANDS = 8
    FEW_ELEMENTS = 2048  # that `Operation.run_small` may handle

# Handles `count[0]` elements, `steps` apart. NumPy's ufunc loops have this form.
ctypedef void (*Line)(char** data, Py_ssize_t* count, Py_ssize_t* steps, void* context) noexcept nogil

cdef struct Axis:
    Py_ssize_t length
    Py_ssize_t strides[MAX_LOOP_OPERANDS]

cdef struct StridedLoop:
    Line line
    void* context
    char* data[MAX_LOOP_OPERANDS]
    Py_ssize_t itemsizes[MAX_LOOP_OPERANDS]
    int count, ndim
    Py_ssize_t total
    bint computes   # so that floating-point exceptions matter
    int exceptions  # that were raised
    Axis axes[MAX_DIMS]  # fastest first


cdef void plan_loop(StridedLoop* loop, Layout** layouts, int count) noexcept
cdef void run_small_loop(StridedLoop* loop) noexcept
cdef int run_strided_loop(StridedLoop* loop, double nanoseconds) except -1
cdef int report_exceptions(const char* name, int exceptions) except -1


cdef inline int merge_axes(Axis* axes, int ndim, int operands) noexcept nogil:
    """Of axes listed fastest first, drops those of length 1 and joins those that all operands step through evenly.

    Returns how many are left.
    """
    cdef int kept = 0, axis, i
    cdef bint joins
    for axis in range(ndim):
        if axes[axis].length == 1:
            continue
        joins = kept > 0
        for i in range(operands if joins else 0):
            joins &= axes[axis].strides[i] == axes[kept - 1].strides[i] * axes[kept - 1].length
        if joins:
            axes[kept - 1].length *= axes[axis].length
        else:
            if kept != axis:
                axes[kept] = axes[axis]
            kept += 1
    return kept

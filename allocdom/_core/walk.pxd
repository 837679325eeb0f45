from allocdom._core.layout cimport MAX_DIMS, Layout


cdef enum:
    MOST_WALKED = 3
    FEW_ELEMENTS = 2048  # that a shortcut may handle

# Handles `count[0]` elements, `steps` apart. NumPy's ufunc loops have this form.
ctypedef void (*Line)(char** data, Py_ssize_t* count, Py_ssize_t* steps, void* context) noexcept nogil

cdef struct Axis:
    Py_ssize_t length
    Py_ssize_t strides[MOST_WALKED]

cdef struct Walk:
    Line line
    void* context
    char* data[MOST_WALKED]
    Py_ssize_t itemsizes[MOST_WALKED]
    int count, ndim
    Py_ssize_t total
    bint computes   # so that floating-point exceptions matter
    int exceptions  # that were raised
    Axis axes[MAX_DIMS]  # fastest first


cdef void plan_walk(Walk* walk, Layout** layouts, int count) noexcept
cdef void walk_alone(Walk* walk) noexcept
cdef int run_walk(Walk* walk, double nanoseconds) except -1
cdef int report_exceptions(const char* name, int exceptions) except -1

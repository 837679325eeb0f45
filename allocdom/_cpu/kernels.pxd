# The contract between kernels and their callers.

cdef enum:
    MAX_STACKS = 4
    KERNEL_BYTES = 1 << 20  # the part of a thread's workspace that a kernel may use

# Matrices at equal distances. Strides count real numbers, of which a complex element has two.
cdef struct Stack:
    void* data
    Py_ssize_t rows, columns
    Py_ssize_t row_stride, column_stride
    Py_ssize_t step

cdef enum Method:
    TRIANGULAR
    FACTORED  # by Cholesky, already
    POSITIVE
    GENERAL

# Besides LAPACK's own codes, a solver may report these.
cdef enum:
    DOUBTFUL = -1
    ILL_CONDITIONED = -2

cdef struct Kernels

cdef struct Job:
    Kernels* kernels
    int reals_per_element
    bint double_precision
    bint lower, check_finite, unit_diagonal, conjugate, inverts, keeps_matrix
    int method
    void* factor  # room for one matrix, if it `keeps_matrix` and cannot factor it in the result
    void* spare   # NULL if the workspace has room for it, and for any factor
    double alpha[2]
    double beta[2]
    # Set by kernels, on any thread.
    bint saw_nonfinite, saw_failure, saw_doubt

ctypedef void (*Kernel)(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

# The functions of rows. Activations come first.
cdef enum:
    RELU, SILU, GELU, GELU_TANH, SOFTMAX, LAYER_NORM, RMS_NORM

cdef enum:
    AS_COMPUTED, FLOAT16, BFLOAT16

cdef enum:
    STRIP = 64

# Rows of `length` elements, `total` in all, so that the last may be short. Strides are in bytes.
cdef struct Rows:
    int function, storage
    char* source
    char* target
    char* weight
    char* bias
    Py_ssize_t source_stride, target_stride
    Py_ssize_t length, total
    Py_ssize_t columns  # above 1, a row's elements are this far apart, and each item is a STRIP of rows
    double epsilon

ctypedef void (*RowKernel)(void* rows, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil

cdef struct Kernels:
    int width
    Py_ssize_t panels_up_to  # the largest order at which `matmul_panels` beats BLAS
    void (*report)(Job* job, Stack* result, Stack* info, Py_ssize_t matrix, int code) noexcept nogil
    Kernel pack
    Kernel scan
    Kernel copy_triangle
    Kernel matmul
    Kernel matmul_panels
    Kernel cholesky_lanes
    Kernel cholesky_blocked
    Kernel solve_lanes
    Kernel solve_triangles
    void (*factor_lu)(Job* job, Stack* by_columns, int* pivots, void* workspace) noexcept nogil
    bint (*substitute_many)(Job* job, Stack* stacks, int* pivots, void* workspace) noexcept nogil
    Kernel log_determinants
    RowKernel transform_rows


cdef inline bint by_rows(Stack* stack, int reals) noexcept nogil:
    return stack.column_stride == reals


cdef inline bint is_interleaved(Stack* stack, int reals) noexcept nogil:
    return stack.step == 1 and reals == 1


cdef inline void flip(Stack* stack) noexcept nogil:
    stack.rows, stack.columns = stack.columns, stack.rows
    stack.row_stride, stack.column_stride = stack.column_stride, stack.row_stride


cdef inline Stack as_stored(Stack* stack, int reals) noexcept nogil:
    """The stack or its transpose, whichever has contiguous rows."""
    cdef Stack stored = stack[0]
    if not by_rows(stack, reals):
        flip(&stored)
    return stored


cdef inline Stack matrix_at(Job* job, Stack* stack, Py_ssize_t matrix) noexcept nogil:
    cdef Stack one = stack[0]
    one.data = <char*>stack.data + matrix * stack.step * (8 if job.double_precision else 4)
    return one


cdef inline bint beats_lapack(Job* job, Py_ssize_t n) noexcept nogil:
    """Whether `factor_lu` and `substitute_many` do."""
    return 3 * n * job.reals_per_element <= 4 * job.kernels.panels_up_to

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

cdef struct Kernels

cdef struct Job:
    Kernels* kernels
    int parts  # real numbers in an element
    bint double_precision
    bint lower, check_finite, unit_diagonal, conjugate
    double alpha[2]
    double beta[2]
    # Set by kernels, on any thread.
    bint saw_nonfinite, saw_failure, saw_doubt

ctypedef void (*Kernel)(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

cdef struct Kernels:
    int width
    void (*report)(Job* job, Stack* result, Stack* info, Py_ssize_t matrix, int code) noexcept nogil
    Kernel pack
    Kernel scan
    Kernel copy_triangle
    Kernel matmul
    Kernel cholesky_lanes
    Kernel cholesky_blocked


cdef inline bint by_rows(Stack* stack, int parts) noexcept nogil:
    return stack.column_stride == parts


cdef inline void flip(Stack* stack) noexcept nogil:
    stack.rows, stack.columns = stack.columns, stack.rows
    stack.row_stride, stack.column_stride = stack.column_stride, stack.row_stride


cdef inline Stack as_stored(Stack* stack, int parts) noexcept nogil:
    """The stack or its transpose, whichever has contiguous rows."""
    cdef Stack stored = stack[0]
    if not by_rows(stack, parts):
        flip(&stored)
    return stored


cdef inline Stack matrix_at(Job* job, Stack* stack, Py_ssize_t matrix) noexcept nogil:
    cdef Stack one = stack[0]
    one.data = <char*>stack.data + matrix * stack.step * (8 if job.double_precision else 4)
    return one

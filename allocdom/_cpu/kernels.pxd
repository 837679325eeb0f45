# The contract between kernels and their callers.

from allocdom._core.dispatch.signature cimport Signature


cdef enum:
    KERNEL_BYTES = 1 << 20  # the part of a thread's workspace that a kernel may use
    MOST_GROUPS = 4         # of lanes, that an algorithm is handed at once

# Matrices at equal distances. Strides count real numbers, of which a complex element has two.
cdef struct Stack:
    void* data
    Py_ssize_t rows, columns
    Py_ssize_t row_stride, column_stride
    Py_ssize_t step

cdef struct Kernels

# How the lane driver runs an algorithm.
cdef struct LanePlan:
    void* algorithm
    Py_ssize_t scratch  # vectors for each group
    int groups          # the most that it is handed at once
    bint in_place       # its first output takes the lanes of that output's twin among the inputs

cdef struct Job:
    Kernels* kernels
    Signature* signature
    void* options
    int reals_per_element
    bint double_precision
    bint check_finite     # the kernel has to look at its inputs
    bint overwrites_first  # the first input is room to work in
    void* room            # see `room_of`
    LanePlan lanes
    Py_ssize_t count      # of matrices in the whole call
    # Set by kernels, on any thread.
    int* info             # each matrix's code; NULL until some code is not 0
    bint saw_nonfinite, saw_failure, saw_warning

# It gets a stack for each operand of the signature, stored by rows or by columns, and one more for `report`.
# The first output may have the very same elements as its twin. Nothing else overlaps.
ctypedef void (*Kernel)(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil

# The tiled kernels, and the tools that kernels outside simd/ need.
cdef struct Kernels:
    int width
    double lane_share  # 1 / width, since dividing would be felt in a tiny call
    Py_ssize_t panels_up_to  # the largest order at which `matmul_shared` beats BLAS
    void (*record_info)(Job* job, Stack* stacks, Py_ssize_t matrix, int info) noexcept nogil
    void (*copy_matrix)(Job* job, Stack source, Stack target) noexcept nogil
    void (*copy_triangle)(Job* job, Stack source, Stack target, bint lower) noexcept nogil
    Kernel pack
    Kernel scan
    Kernel matmul
    Kernel matmul_shared
    Kernel cholesky_blocked
    Kernel solve_triangles
    Kernel log_determinants
    int (*factor_cholesky)(Job* job, Stack* source, Stack* target, bint lower, void* workspace) noexcept nogil
    void (*factor_lu)(Job* job, Stack* by_columns, int* pivots, void* workspace) noexcept nogil
    bint (*substitute)(Job* job, Stack* stacks, int* pivots, void* workspace) noexcept nogil
    # matrix -= (re + i * im) * v @ v^H @ matrix, which is stored by columns.
    void (*reflect)(Job* job, void* v, double re, double im, Stack* matrix, void* workspace) noexcept nogil
    # The 1-norm of a matrix that is stored by columns, with |re| + |im| as an element's size. NaN gives infinity.
    double (*largest_line_sum)(Job* job, Stack matrix) noexcept nogil


cdef inline void report(Job* job, Stack* stacks, Py_ssize_t matrix, int info) noexcept nogil:
    """A positive code is a failure, which turns that matrix's results into NaN. A negative one is a warning."""
    if info:
        job.kernels.record_info(job, stacks, matrix, info)


cdef inline char* room_of(Job* job, void* workspace) noexcept nogil:
    """The `room` that the plan asked for. If it is small, it is the workspace's upper half."""
    return <char*>job.room if job.room else <char*>workspace + KERNEL_BYTES // 2


cdef inline Py_ssize_t element_bytes(Job* job) noexcept nogil:
    return job.reals_per_element << (2 + job.double_precision)


cdef inline Stack by_columns_at(Job* job, void* data, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """One packed matrix in LAPACK's order."""
    return Stack(data, rows, columns, job.reals_per_element, rows * job.reals_per_element, 0)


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
    """Field by field: a wide copy of a stack that was just filled in would stall the processor."""
    cdef char* data = <char*>stack.data + matrix * stack.step * (8 if job.double_precision else 4)
    return Stack(data, stack.rows, stack.columns, stack.row_stride, stack.column_stride, stack.step)


cdef inline bint beats_lapack(Job* job, Py_ssize_t n) noexcept nogil:
    """Whether `factor_lu` does."""
    return 3 * n * job.reals_per_element <= 4 * job.kernels.panels_up_to


cdef inline bint substitution_beats_blas(Job* job, Py_ssize_t n, Py_ssize_t columns) noexcept nogil:
    """One right-hand side is ours if two copies of it fit below the room. At large orders the two are about level."""
    return 2 * n * element_bytes(job) + 128 <= KERNEL_BYTES // 2 if columns == 1 else beats_lapack(job, n)

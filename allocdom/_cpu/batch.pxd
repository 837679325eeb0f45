from cpython.object cimport PyObject

from allocdom._core.array.layout cimport MAX_DIMS, Dims, Layout
from allocdom._core.array.strided_loop cimport Axis
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.routine cimport Shapes
from allocdom._core.dispatch.signature cimport COMPUTED, INT32, MAX_OPERANDS, REAL, ElementType
from allocdom._cpu.kernels cimport Job, Kernel, Stack


# How matrices are stored. As a set, EITHER is both.
cdef enum Order:
    BY_ROWS = 1
    BY_COLUMNS = 2
    EITHER = 3

# A routine's choice of kernel for one call. All but the first two have defaults.
cdef struct Plan:
    Kernel kernel
    double nanoseconds   # a guess for one matrix
    Py_ssize_t multiple  # threads get runs of this many matrices; 1, or ONE_THREAD where BLAS wants the cores
    PyObject* algorithm  # the KernelModule that the lane driver runs, in place of `kernel`
    PyObject* module     # or a KernelModule whose entry is the kernel
    bint uses_lapack
    Order order          # of the first output
    bint twin_alike      # that output's twin has to be stored the same way
    size_t room          # bytes that the kernel needs for one matrix at a time

cdef struct BatchOperand:
    Layout layout  # the batch's axes, of length 1 where it is broadcast, and then rows and columns
    Stack stack
    Order order    # in which the kernel gets it
    int dtype_id   # in which the kernel gets it
    int reals, shift  # an element has `reals` numbers, each of 1 << shift bytes
    bint repacked  # on the way to the kernel, a few matrices at a time
    bint staged    # through scratch, one slice of the batch at a time
    Dims dims

cdef struct Batch:
    Job job
    Plan plan
    Call* call
    bint interruptible  # by Ctrl-C
    Shapes shapes
    Py_ssize_t count  # in the slice that is being run
    int operand_count
    BatchOperand operands[MAX_OPERANDS]
    int axis_count
    Axis axes[MAX_DIMS]  # kernels take runs along the first


cdef void describe_batch(Batch* batch) noexcept
cdef int run_batch(Batch* batch) except -1


cdef inline int size_shift(ElementType element, bint double_precision) noexcept:
    return 2 + double_precision if element == COMPUTED or element == REAL else 2 if element == INT32 else 3


cdef inline int fill_stack(Stack* stack, Stack in_bytes, int reals, int shift, int wanted) noexcept:
    """From one matrix whose strides count bytes. Returns a `wanted` order in which it is stored, or 0."""
    cdef Py_ssize_t itemsize = reals << shift, rows = in_bytes.rows, columns = in_bytes.columns
    cdef Py_ssize_t row_stride = in_bytes.row_stride >> shift, column_stride = in_bytes.column_stride >> shift
    # An axis of length 1 may have any stride, but kernels read the order from the strides.
    if wanted & BY_ROWS and (in_bytes.column_stride == itemsize or columns == 1):
        stack[0] = Stack(in_bytes.data, rows, columns, columns * reals if rows == 1 else row_stride, reals, 0)
        return BY_ROWS
    if wanted & BY_COLUMNS and (in_bytes.row_stride == itemsize or rows == 1):
        stack[0] = Stack(in_bytes.data, rows, columns, reals, rows * reals if columns == 1 else column_stride, 0)
        return BY_COLUMNS
    stack[0] = Stack(in_bytes.data, rows, columns, row_stride, column_stride, 0)
    return 0

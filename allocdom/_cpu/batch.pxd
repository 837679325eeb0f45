cimport numpy as cnp

from allocdom._core.array.layout cimport MAX_DIMS, Layout
from allocdom._core.dispatch.call cimport Call, Operand
from allocdom._cpu.kernels cimport MAX_STACKS, Job, Kernel, Stack


# What an operand's last axes are.
cdef enum Core:
    MATRIX
    ROW
    COLUMN
    NUMBER

# How a kernel needs matrices to be stored.
cdef enum Order:
    BY_ROWS = 1
    BY_COLUMNS = 2
    EITHER = 3

cdef struct Part:
    Stack stack
    Order order   # in which the kernel gets it
    bint repacked  # on the way to the kernel, a few matrices at a time
    int unit      # bytes in what the stack's strides count
    Py_ssize_t strides[MAX_DIMS]  # over the batch's axes, in bytes

cdef struct Batch:
    Job job
    Call* call
    Kernel kernel
    int dtype_id
    bint for_blas
    int ndim
    int operand_count
    Py_ssize_t count
    Operand* staged_output  # to be copied from `staging` at the end
    Layout staging
    Py_ssize_t shape[MAX_DIMS]
    Part operands[MAX_STACKS]


cdef int begin_batch(Batch* batch, Call* call, Py_ssize_t* shape, int ndim) except -1
cdef Order order_of(Operand* operand, Core core) noexcept
cdef int set_input(Batch* batch, int slot, Operand* operand, Core core, Order order) except -1
cdef Order set_output(
    Batch* batch, int slot, Operand* operand, Core core, Order order, Operand* in_place
) except <Order>0
cdef void set_codes(Batch* batch, int slot, Layout* codes) noexcept
cdef void transpose_part(Batch* batch, int slot) noexcept
cdef int run_batch(Batch* batch, Kernel kernel, double nanoseconds, Py_ssize_t multiple) except -1
cdef int scan_input(Batch* batch, int slot) except -1
cdef int finish_batch(Batch* batch) except -1


cdef inline bint is_lapack_dtype(int dtype_id) noexcept:
    return dtype_id == cnp.NPY_DOUBLE or dtype_id == cnp.NPY_FLOAT or dtype_id == cnp.NPY_CDOUBLE or dtype_id == cnp.NPY_CFLOAT


cdef inline bint stack_as_it_is(Stack* stack, Operand* operand, int dtype_id) noexcept:
    """For the shortest way to a kernel: whether the operand is one real, aligned matrix by rows or columns.

    A vector counts as a column.
    """
    cdef Layout* layout = &operand.layout
    cdef int shift = 3 if dtype_id == cnp.NPY_DOUBLE else 2
    cdef int last = layout.ndim - 1
    if operand.dtype_id != dtype_id or not 0 <= last <= 1:
        return False
    stack.data, stack.rows, stack.columns, stack.step = layout.data, layout.shape[0], layout.shape[1] if last else 1, 0
    stack.row_stride, stack.column_stride = layout.strides[0] >> shift, layout.strides[1] >> shift if last else 1
    return (stack.column_stride == 1 or stack.row_stride == 1) and not (
        (<size_t>layout.data | layout.strides[0] | layout.strides[last]) & ((1 << shift) - 1)
    )


cdef inline int core_ndim(Core core) noexcept:
    return 2 if core == MATRIX else 0 if core == NUMBER else 1

"""Matrix products."""

import numpy as np

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsDouble
from libc.limits cimport INT_MAX

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport MAX_DIMS, Dims, Layout, as_tuple, element_count
from allocdom._core.base.system cimport cache_aligned
from allocdom._core.dispatch.call cimport (
    READS, WRITES, Call, Operand, add_operand, begin, configure, end, hand_over, new_scratch, operands_may_share,
)
from allocdom._core.dispatch.gate cimport admit, result_or_out, run
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport (
    BY_ROWS, COLUMN, EITHER, MATRIX, ROW, Batch, Core, begin_batch, finish_batch, is_lapack_dtype, order_of, run_batch,
    set_input, set_output, stack_as_it_is, transpose_part,
)
from allocdom._cpu.kernels cimport Job, Kernels, Stack
from allocdom._cpu.lapack.matmul cimport blas_matmul
from allocdom._cpu.lapack.routines cimport load_lapack
from allocdom._cpu.variants cimport real_kernels
from allocdom.linalg._rules cimport batch_shape

cnp.import_array()

cdef enum:
    TINY = 32

cdef enum Way:
    WHOLE, PANELS, BLAS

# Limits of our kernels, in multiplications and in lengths, found by measuring.
cdef double WHOLE_UP_TO = 64 * 64 * 64, BATCHED_WHOLE_UP_TO = 128 * 128 * 128, SHARED_FROM_PER_LANE = 60000
cdef Py_ssize_t WHOLE_DEPTH = 256, PANELS_FROM = 16


cdef object number(double* pair, int dtype_id):
    if pair[1]:
        return complex(pair[0], pair[1])
    return int(pair[0]) if descr_of(dtype_id).kind in b"biu" else pair[0]


cdef int run_in_numpy(Call* call) except -1:
    """For the dtypes and the sizes that BLAS does not take."""
    cdef Operand* c = &call.operands[2]
    cdef Layout scratch
    cdef int i, dtype_id = call.options.dtype_id
    a, b, out = [array_over(&call.operands[i].layout, call.operands[i].dtype_id, i == 2, None) for i in range(3)]
    alpha, beta = number(call.options.alpha, dtype_id), number(call.options.beta, dtype_id)
    if alpha == 1 and beta == 0:
        np.matmul(a, b, out=out)
        return 0
    new_scratch(call, dtype_id, c.layout.shape, c.layout.ndim, False, &scratch)
    product = array_over(&scratch, dtype_id, True, None)
    np.matmul(a, b, out=product)
    product *= alpha
    if beta == 0:
        out[...] = product
    else:
        out *= beta
        out += product
    return 0


cdef void add_core_axes(Layout* layout, bint row, bint column, Dims* dims) noexcept:
    """Gives a result back the axes of length 1 that vector operands dropped."""
    cdef int axis, lead = layout.ndim - 2 + row + column
    for axis in range(lead):
        dims.shape[axis], dims.strides[axis] = layout.shape[axis], layout.strides[axis]
    for axis in range(lead, lead + 2):
        if row if axis == lead else column:
            dims.shape[axis], dims.strides[axis] = 1, 0
        else:
            dims.shape[axis], dims.strides[axis] = layout.shape[lead], layout.strides[lead]
    layout.shape, layout.strides, layout.ndim = &dims.shape[0], &dims.strides[0], lead + 2


cdef inline bint is_apart(Call* call) noexcept:
    cdef Operand* out = &call.operands[2]
    return not (operands_may_share(out, &call.operands[0]) or operands_may_share(out, &call.operands[1]))


cdef bint shortcut(Call* call) noexcept:
    """One tiny product takes less time than planning a batch, so it goes straight to the kernel."""
    cdef Stack stacks[3]
    cdef Job job
    cdef double workspace[TINY * TINY + 8]
    cdef int dtype_id = call.options.dtype_id
    cdef Kernels* kernels = real_kernels(dtype_id)
    if not (
        kernels != NULL and call.operands[0].layout.ndim == 2 and is_apart(call)
        and stack_as_it_is(&stacks[0], &call.operands[0], dtype_id)
        and stack_as_it_is(&stacks[1], &call.operands[1], dtype_id)
        and stack_as_it_is(&stacks[2], &call.operands[2], dtype_id)
        and stacks[2].column_stride == 1 and max(stacks[0].rows, stacks[1].rows, stacks[1].columns) <= TINY
    ):
        return False
    job.reals_per_element, job.alpha[0], job.beta[0] = 1, call.options.alpha[0], call.options.beta[0]
    kernels.matmul(&job, stacks, 1, cache_aligned(workspace))
    return True


cdef Way choose_way(Batch* batch, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint by_rows) noexcept:
    """`by_rows` says that both inputs are stored so."""
    cdef int reals = batch.job.reals_per_element, width = batch.job.kernels.width
    cdef double products = <double>m * max(n * reals, width) * k * reals, order = batch.job.kernels.panels_up_to
    if (min(m, n) == 1 and m * n * k > 1024) or batch.job.alpha[1] or batch.job.beta[1]:
        return BLAS
    if products <= (WHOLE_UP_TO if batch.count == 1 else BATCHED_WHOLE_UP_TO):
        if k <= WHOLE_DEPTH and max(m, n) * k * reals * reals <= 1 << 15:
            return WHOLE
    if not by_rows:  # BLAS packs `a`, which pays once its columns are far apart.
        order /= 2
    if (m < PANELS_FROM and n * reals > 2 * width) or products > order * order * order:
        return BLAS
    return BLAS if reals == 1 and by_rows and products < SHARED_FROM_PER_LANE * width else PANELS


cdef int run_matmul(Call* call) except -1:
    cdef Operand* a = &call.operands[0]
    cdef Operand* b = &call.operands[1]
    cdef Operand* c = &call.operands[2]
    cdef Core a_core = ROW if a.layout.ndim == 1 else MATRIX, b_core = COLUMN if b.layout.ndim == 1 else MATRIX
    cdef Py_ssize_t k = a.layout.shape[a.layout.ndim - 1]
    cdef Py_ssize_t m = 1 if a_core == ROW else a.layout.shape[a.layout.ndim - 2]
    cdef Py_ssize_t n = 1 if b_core == COLUMN else b.layout.shape[b.layout.ndim - 1]
    cdef Batch batch
    cdef Dims dims
    if not is_lapack_dtype(call.options.dtype_id) or k == 0 or max(m, n, k) > INT_MAX:
        return run_in_numpy(call)
    if element_count(&c.layout) == 0:
        return 0
    if a_core == ROW or b_core == COLUMN:
        add_core_axes(&c.layout, a_core == ROW, b_core == COLUMN, &dims)
    begin_batch(&batch, call, c.layout.shape, c.layout.ndim - 2)
    batch.job.alpha, batch.job.beta = call.options.alpha, call.options.beta

    cdef int reals = batch.job.reals_per_element, width = batch.job.kernels.width, slot
    cdef double products = <double>m * max(n * reals, width) * k * reals
    cdef Way way = choose_way(&batch, m, k, n, order_of(a, a_core) == order_of(b, b_core) == BY_ROWS)
    batch.for_blas = way == BLAS
    if set_output(&batch, 2, c, MATRIX, EITHER, NULL) == BY_ROWS:
        set_input(&batch, 0, a, a_core, EITHER)
        set_input(&batch, 1, b, b_core, EITHER)
    else:  # The transposed product is stored by rows.
        set_input(&batch, 0, b, b_core, EITHER)
        set_input(&batch, 1, a, a_core, EITHER)
        for slot in range(3):
            transpose_part(&batch, slot)

    cdef double nanoseconds = 2 + products / (6 * width) + (m * k + k * n + m * n) * reals / <double>width
    if batch.for_blas:
        load_lapack()
        run_batch(&batch, blas_matmul, nanoseconds + 100, batch.count if m * n * k > 4096 else 1)
    else:
        kernel = batch.job.kernels.matmul if way == WHOLE else batch.job.kernels.matmul_panels
        run_batch(&batch, kernel, nanoseconds, 1)
    return finish_batch(&batch)


cdef int set_factor(double* pair, object factor, int dtype_id) except -1:
    """Returns the dtype to compute in: a Python number widens it as little as in NumPy's arithmetic."""
    if is_lapack_dtype(dtype_id) and (type(factor) is float or type(factor) is int):
        pair[0] = PyFloat_AS_DOUBLE(factor) if type(factor) is float else PyLong_AsDouble(factor)
        return dtype_id
    if not isinstance(factor, (int, float, complex, np.number)):
        raise TypeError(f"alpha and beta must be numbers, not {type(factor).__name__}")
    cdef object weak, value = complex(factor)
    pair[0], pair[1] = value.real, value.imag
    if isinstance(factor, (complex, np.complexfloating)):
        weak = 1j
    else:
        weak = 1 if isinstance(factor, (int, np.integer)) else 1.0
    dtype_id = dtype_id_of(np.result_type(descr_of(dtype_id), weak))
    if descr_of(dtype_id).kind in b"iu" and value.real != factor:
        raise ValueError(f"the factor {factor} is too large to be applied exactly")
    return dtype_id


cdef int product_shape(Call* call, Layout* a, Layout* b, Py_ssize_t* shape) except -1:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul takes vectors and matrices, not scalars: use alpha, or multiply")
    if a.shape[a.ndim - 1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(
            f"matmul: shapes {as_tuple(a.shape, a.ndim)} and {as_tuple(b.shape, b.ndim)} do not match in their "
            "inner dimension"
        )
    cdef int ndim = batch_shape(call, a, min(a.ndim, 2), b, min(b.ndim, 2), shape) if a.ndim > 2 or b.ndim > 2 else 0
    if a.ndim > 1:
        shape[ndim] = a.shape[a.ndim - 2]
        ndim += 1
    if b.ndim > 1:
        shape[ndim] = b.shape[b.ndim - 1]
        ndim += 1
    return ndim


cdef object ONE = 1, ZERO = 0


def matmul(a, b, out=None, *, alpha=1, beta=0, domain=None, stream=None, wait=False):
    """`alpha * a @ b + beta * out`, with NumPy's rules for batches, vectors and dtypes.

    With `beta=0`, `out` is not read. `out` may overlap an input.

    >>> linalg.matmul(buf, [1, 0], alpha=2).numpy()
    array([8., 4.])
    """
    cdef Call call
    cdef Operand* left
    cdef Operand* right
    cdef Operand* product = NULL
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef int dtype_id, ndim
    begin(&call, "matmul")
    try:
        configure(&call, domain, stream, wait)
        left, right = add_operand(&call, a, "a", READS), add_operand(&call, b, "b", READS)
        dtype_id = left.dtype_id
        if dtype_id != right.dtype_id or not is_lapack_dtype(dtype_id):
            dtype_id = dtype_id_of(np.matmul.resolve_dtypes((descr_of(dtype_id), descr_of(right.dtype_id), None))[2])
        call.options.alpha[0] = 1
        call.options.alpha[1] = call.options.beta[0] = call.options.beta[1] = 0
        if alpha is not ONE:
            dtype_id = set_factor(call.options.alpha, alpha, dtype_id)
        if beta is not ZERO:
            dtype_id = set_factor(call.options.beta, beta, dtype_id)
        if out is not None:
            product = add_operand(
                &call, out, "out", WRITES | (READS if call.options.beta[0] or call.options.beta[1] else 0)
            )
        elif beta is not ZERO and beta:
            raise ValueError("beta scales out, so it needs out=")
        admit(&call)
        ndim = product_shape(&call, &left.layout, &right.layout, shape)
        product = result_or_out(&call, product, dtype_id, shape, ndim, False)
        call.options.dtype_id = dtype_id
        run(&call, run_matmul, shortcut)
        if ndim == 0 and out is None and not product.allocation:
            return (<object>product.source)[()]
        return hand_over(product)
    finally:
        end(&call)

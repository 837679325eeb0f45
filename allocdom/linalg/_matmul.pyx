"""Matrix products."""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.limits cimport INT_MAX

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport Layout
from allocdom._core.dispatch.call cimport READS, Call, Operand, new_scratch
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.routine cimport is_lapack_dtype
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack, by_rows
from allocdom._cpu.lapack.matmul cimport blas_matmul
from allocdom._cpu.options.matmul cimport SHARED_FROM, MatmulOptions, factors_of
from allocdom._cpu.variants cimport KernelModule

cnp.import_array()

cdef KernelModule SQUARE = KernelModule("products.square")

# Limits of our kernels, found by measuring: for a matrix times a vector, in multiplications, and in rows.
cdef double MATRIX_BYTES_UP_TO = 48 << 10, ALWAYS_OURS = 48 * 48 * 48, MIDDLING = 200 * 200 * 200, TALL_FROM = 256

cdef object number(double* pair, int dtype_id):
    if pair[1]:
        return complex(pair[0], pair[1])
    return int(pair[0]) if descr_of(dtype_id).kind in b"biu" else pair[0]


cdef int run_in_numpy(Call* call) except -1:
    """For the dtypes and the sizes that BLAS does not take."""
    cdef Operand* c = &call.operands[2]
    cdef Layout scratch
    cdef MatmulOptions* options = <MatmulOptions*>call.options
    cdef int i, dtype_id = call.dtype_id
    a, b, out = [array_over(&call.operands[i].layout, call.operands[i].dtype_id, i == 2, None) for i in range(3)]
    alpha, beta = number(options.alpha, dtype_id), number(options.beta, dtype_id)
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


cdef inline bint shares_a_matrix(Stack* stacks) noexcept:
    """Whether the batch is rows times one matrix, or one matrix times columns."""
    cdef Stack* c = &stacks[2]
    return c.step != 0 and (stacks[1].step == 0 if c.columns > 1 else stacks[0].step == 0 and c.rows > 1)


cdef inline bint is_small_square(Job* job, Stack* stacks) noexcept:
    cdef MatmulOptions* options = factors_of(job)
    cdef Py_ssize_t n = stacks[0].rows, width = job.kernels.width
    if not (job.reals_per_element == 1 and 2 <= n <= 16 and n == stacks[0].columns == stacks[1].columns):
        return False
    if options.alpha[0] != 1 or options.beta[0] != 0 or stacks[1].row_stride == 1:
        return False
    # In a long batch, the general kernel puts several short rows in each vector.
    return job.count < 16 or 2 * n > width or (width < 16 and (n > 2 or width < 8))


cdef inline bint blas_is_faster(Job* job, Stack* stacks) noexcept:
    cdef Py_ssize_t m = stacks[0].rows, k = stacks[0].columns, n = stacks[1].columns
    cdef int reals = job.reals_per_element, width = job.kernels.width
    cdef double products = <double>m * n * k * reals * reals, order = job.kernels.panels_up_to
    if factors_of(job).alpha[1] or factors_of(job).beta[1]:
        return True
    if min(m, n) == 1 and not shares_a_matrix(stacks):
        return products / reals * (4 << job.double_precision) > MATRIX_BYTES_UP_TO
    if products <= ALWAYS_OURS:
        return False
    cdef bint turns_b = by_rows(&stacks[1], reals) != by_rows(&stacks[2], reals)
    cdef bint turns_any = turns_b or by_rows(&stacks[0], reals) != by_rows(&stacks[2], reals)
    # BLAS packs both factors, which pays for one product with a transposed factor, unless it is tall or just deep.
    # At middling sizes, our threads start sooner than its own.
    if turns_any and job.count == 1 and m < TALL_FROM and max(m, n) * reals > (2 if turns_b else 8) * width:
        if not (reals == 1 and SHARED_FROM * width < products <= MIDDLING):
            return True
    if min(m, n) * reals <= 4 * width and order:
        return False
    if turns_any or reals == 2 and order < 1000:  # It pays sooner, too, where few registers make for low tiles.
        order /= 2
    return products > order * order * order


cdef bint suits_blas(Call* call) noexcept:
    cdef Layout* a = &call.operands[0].layout
    cdef Layout* b = &call.operands[1].layout
    cdef Py_ssize_t longest = max(a.shape[a.ndim - 1], a.shape[max(a.ndim - 2, 0)], b.shape[b.ndim - 1])
    return is_lapack_dtype(call.dtype_id) and a.shape[a.ndim - 1] > 0 and longest <= INT_MAX


cdef class Matmul(HostRoutine):
    cdef int choose_dtype(self, Call* call) except -1:
        """NumPy's choice, which alpha and beta widen as little as Python's numbers do in its arithmetic."""
        cdef MatmulOptions* options = <MatmulOptions*>call.options
        cdef int dtype_id = call.operands[0].dtype_id, other = call.operands[1].dtype_id
        if call.operands[0].layout.ndim == 0 or call.operands[1].layout.ndim == 0:
            raise ValueError("matmul takes vectors and matrices, not scalars: use alpha, or multiply")
        if dtype_id == other and is_lapack_dtype(dtype_id) and options.factor_kind < 2:
            return dtype_id
        dtype = np.matmul.resolve_dtypes((descr_of(dtype_id), descr_of(other), None))[2]
        if options.factor_kind >= 0:
            dtype = np.result_type(dtype, (1, 1.0, 1j)[options.factor_kind])
        if dtype.kind in "iu" and options.rounded:
            raise ValueError("alpha or beta is too large to be applied exactly")
        return dtype_id_of(dtype)

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        cdef MatmulOptions* options = <MatmulOptions*>call.options
        HostRoutine.add_operands(self, call, a, b, c, out)
        if options.beta[0] or options.beta[1]:
            if out is None:
                raise ValueError("beta scales out, so it needs out=")
            call.operands[2].mode |= READS
        return True

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef Py_ssize_t m = stacks[0].rows, k = stacks[0].columns, n = stacks[1].columns
        cdef int reals = job.reals_per_element, width = job.kernels.width
        cdef Py_ssize_t length = max(n * reals, width) if n > 1 else reals
        plan.nanoseconds = 1 + (0.17 * m * length * k + (m * k + k * n + m * n)) * reals * job.kernels.lane_share
        if is_small_square(job, stacks):
            plan.module = <PyObject*>SQUARE
        elif blas_is_faster(job, stacks):
            plan_lapack(plan, blas_matmul, 0, m * n * k > 4096)
        else:
            plan.kernel = job.kernels.matmul_shared if shares_a_matrix(stacks) else job.kernels.matmul

    cdef int run(self, Call* call) except -1:
        return HostRoutine.run(self, call) if suits_blas(call) else run_in_numpy(call)

    cdef dict describe_options(self, Call* call):
        cdef MatmulOptions* options = <MatmulOptions*>call.options
        return {"alpha": tuple(options.alpha), "beta": tuple(options.beta)}


cdef Matmul MATMUL = Matmul("matmul", "a(m?,k), b(k,n?) -> c(m?,n?)", sizeof(MatmulOptions))
cdef object ONE = 1, ZERO = 0


cdef int set_factor(MatmulOptions* options, double* pair, object factor) except -1:
    cdef int kind = 1
    if type(factor) is float:
        pair[0] = factor
    elif isinstance(factor, (int, float, complex, np.number)):
        value = complex(factor)
        pair[0], pair[1] = value.real, value.imag
        kind = 2 if isinstance(factor, (complex, np.complexfloating)) else not isinstance(factor, (int, np.integer))
        options.rounded |= kind == 0 and pair[0] != factor
    else:
        raise TypeError(f"alpha and beta must be numbers, not {type(factor).__name__}")
    options.factor_kind = max(options.factor_kind, kind)
    return 0


def matmul(a, b, out=None, *, alpha=1, beta=0, domain=None, stream=None, wait=False):
    """`alpha * a @ b + beta * out`, with NumPy's rules for batches, vectors and dtypes.

    Parameters
    ----------
    a : (..., m, k) or (k,) array or buffer
    b : (..., k, n) or (k,) array or buffer
        The leading axes of the two broadcast. A vector's missing axis is missing from the result too.
    out : array or buffer, optional
        Where to put the result. It may overlap an input.
    alpha : number
        Scales the product.
    beta : number
        Scales what `out` held before. With 0, `out` is not read.

    Raises
    ------
    ValueError
        If an input has no axes, the shapes do not fit together, or `beta` is given without `out`.
    TypeError
        If `alpha` or `beta` is no number.

    Examples
    --------
    >>> linalg.matmul(buf, [1, 0], alpha=2).numpy()
    array([8., 4.])
    """
    cdef MatmulOptions options
    options.common, options.factor_kind, options.rounded = CommonOptions(False, False, False), -1, False
    options.alpha[0], options.alpha[1], options.beta[0], options.beta[1] = 1, 0, 0, 0
    if alpha is not ONE:
        set_factor(&options, options.alpha, alpha)
    if beta is not ZERO:
        set_factor(&options, options.beta, beta)
    return perform(MATMUL, a, b, None, &options, out, domain, stream, wait)

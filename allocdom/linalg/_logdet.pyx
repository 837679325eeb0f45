"""Log-determinants from Cholesky factors."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.dispatch.call cimport (
    FRESH, READS, WRITES, Call, Operand, add_operand, begin, configure, end, hand_over, new_scratch,
)
from allocdom._core.dispatch.gate cimport admit, result_or_out, run
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport EITHER, MATRIX, Batch, begin_batch, run_batch, set_codes, set_input
from allocdom.linalg._rules cimport lapack_dtype, square_size

cnp.import_array()


cdef inline int real_dtype(int dtype_id) noexcept:
    return cnp.NPY_FLOAT if dtype_id == cnp.NPY_FLOAT or dtype_id == cnp.NPY_CFLOAT else cnp.NPY_DOUBLE


cdef int run_logdet(Call* call) except -1:
    cdef Operand* factor = &call.operands[0]
    cdef Operand* result = &call.operands[1]
    cdef Layout values = result.layout
    cdef Batch batch
    cdef Py_ssize_t n = square_size(call, factor)
    if element_count(&factor.layout) == 0:
        array_over(&values, result.dtype_id, True, None).fill(0)
        return 0
    if not result.mode & FRESH:
        new_scratch(call, real_dtype(call.options.dtype_id), values.shape, values.ndim, False, &values)
    begin_batch(&batch, call, values.shape, values.ndim)
    set_input(&batch, 0, factor, MATRIX, EITHER)
    set_codes(&batch, 1, &values)
    run_batch(&batch, batch.job.kernels.log_determinants, 8 + 2 * n, 1)
    return 0 if result.mode & FRESH else copy_elements(
        &result.layout, result.dtype_id, &values, real_dtype(batch.dtype_id)
    )


cdef bint is_factor_and_flag(object value) except -1:
    """Nested lists can look like one."""
    if not (isinstance(value, (tuple, list)) and len(value) == 2):
        return False
    return type(value[1]) is bool or np.ndim(value[0]) > max(np.ndim(value[1]), 1)


def cho_logdet(c_and_lower, *, out=None, domain=None, stream=None, wait=False):
    """`log(det(a))` for each matrix, given what `cho_factor(a)` returns, or just the factor.

    >>> round(float(np.exp(linalg.cho_logdet(linalg.cho_factor(buf)))), 9)
    8.0
    """
    cdef Call call
    cdef Operand* factor
    cdef Operand* result = NULL
    c = c_and_lower[0] if is_factor_and_flag(c_and_lower) else c_and_lower
    begin(&call, "cho_logdet")
    try:
        configure(&call, domain, stream, wait)
        factor = add_operand(&call, c, "c", READS)
        if out is not None:
            result = add_operand(&call, out, "out", WRITES)
        admit(&call)
        square_size(&call, factor)
        call.options.dtype_id = lapack_dtype(factor.dtype_id)
        result = result_or_out(
            &call, result, real_dtype(call.options.dtype_id), factor.layout.shape, factor.layout.ndim - 2, False
        )
        run(&call, run_logdet, NULL)
        if out is None and not (result.allocation or result.layout.ndim):
            return (<object>result.source)[()]
        return hand_over(result)
    finally:
        end(&call)

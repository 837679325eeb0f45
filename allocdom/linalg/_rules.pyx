"""SciPy's rules for dtypes and shapes."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport as_tuple, broadcast_into
from allocdom._core.ownership.view cimport array_over
from allocdom._cpu.batch cimport is_lapack_dtype

cnp.import_array()

cdef Py_ssize_t ones[2]
cdef Py_ssize_t zeros[2]
ones[:] = [1, 1]


cdef int lapack_dtype(int dtype_id) except -1:
    """The dtype that SciPy would compute in."""
    if is_lapack_dtype(dtype_id):
        return dtype_id
    cdef cnp.dtype descr = descr_of(dtype_id)
    if descr.kind == ord("c"):
        return cnp.NPY_CDOUBLE
    return cnp.NPY_FLOAT if descr.itemsize <= 2 else cnp.NPY_DOUBLE


cdef int promoted_dtype(int first, int second) except -1:
    return first if first == second else dtype_id_of(np.promote_types(descr_of(first), descr_of(second)))


cdef Py_ssize_t square_size(Call* call, Operand* operand) except -1:
    """As in SciPy, one number passes for a 1 x 1 matrix."""
    cdef Layout* layout = &operand.layout
    if layout.ndim == 0 or (layout.ndim == 1 and layout.shape[0] == 1):
        layout[0] = Layout(layout.data, &ones[0], &zeros[0], 2, layout.itemsize)
    if layout.ndim < 2 or layout.shape[layout.ndim - 1] != layout.shape[layout.ndim - 2]:
        raise ValueError(
            f"Expected a square matrix or batch of them in {<str>call.name}, but {<str>operand.role} has shape "
            f"{as_tuple(layout.shape, layout.ndim)}"
        )
    return layout.shape[layout.ndim - 1]


cdef int batch_shape(Call* call, Layout* a, int a_core, Layout* b, int b_core, Py_ssize_t* shape) except -1:
    """Broadcasts the axes before each operand's core ones into `shape`, and returns their number."""
    cdef int ndim = broadcast_into(shape, broadcast_into(shape, 0, a.shape, a.ndim - a_core), b.shape, b.ndim - b_core)
    if ndim < 0:
        raise ValueError(
            f"{<str>call.name}: the batches of shapes {as_tuple(a.shape, a.ndim)} and {as_tuple(b.shape, b.ndim)} "
            "are incompatible: their leading axes do not broadcast"
        )
    return ndim


cdef object codes_array(Layout* codes):
    """A copy, as an ndarray."""
    return array_over(codes, cnp.NPY_INT, False, None).copy()

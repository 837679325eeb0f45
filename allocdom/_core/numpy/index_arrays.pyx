"""Indexing with masks and arrays of positions. NumPy does it, through the gate."""

import numpy as np

cimport numpy as cnp
from cpython.number cimport PyIndex_Check

from allocdom._core.numpy.guarded cimport Guarded
from allocdom._core.ownership.view cimport is_buffer

cnp.import_array()

cdef Guarded GET = Guarded(np.ndarray.__getitem__), SET = Guarded(np.ndarray.__setitem__, writes_first=True)
GET.name, SET.name = "indexing", "assignment"
GET.may_use_blas = SET.may_use_blas = False


cdef bint is_index_array(object item) except -1:
    """True for anything but an integer. NumPy refuses what is no array of integers or booleans either."""
    if is_buffer(item):
        return (<View>item).dimensions or (<View>item).dtype_id == cnp.NPY_BOOL
    if isinstance(item, cnp.integer):
        return False
    # To NumPy, an array with no axes is an index array too: the result is a copy.
    return type(item) is bool or not PyIndex_Check(item) or hasattr(item, "ndim")


cdef object gather(View view, object index):
    return GET.call((view, index), {}, None, None, None, False)


cdef int scatter(View view, object index, object value) except -1:
    SET.call((view, index, value), {}, None, None, None, False)
    return 0

# cflags: -O3 -ffp-contract=off
# Fused multiply-adds would round unlike NumPy.
"""Random buffers. They get the numbers that a Generator's own methods would give."""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.dispatch.transfer cimport assign
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.ownership.leases cimport new_lease
from allocdom._core.ownership.view cimport COUNTED, array_over, layout_of, view_of

cnp.import_array()

cdef Py_ssize_t CHUNK = 1 << 13  # keeps the generator's temporary, which no budget counts, small and in the cache
cdef object default_rng = None


cdef object generator_from(object rng):
    global default_rng
    if default_rng is None:  # NumPy imports its generators at their first use.
        default_rng = np.random.default_rng
    return default_rng(rng)


cdef int draw(View buffer, object rng, str method, double offset, double scale) except -1:
    """Fills a packed buffer with `offset + scale * x`, where the method draws each x."""
    cdef Layout whole = layout_of(buffer)
    cdef Py_ssize_t left = element_count(&whole), length, step = whole.itemsize, i
    cdef Layout part = Layout(whole.data, &length, &step, 1, whole.itemsize)
    cdef bint in_place = buffer.dtype_id == cnp.NPY_DOUBLE and not buffer.allocation.flags & DEVICE_ONLY
    cdef double* numbers
    standard = getattr(generator_from(rng), method)
    while left:
        length = min(left, CHUNK)
        if in_place:
            numbers = <double*>part.data
            standard(None, descr_of(cnp.NPY_DOUBLE), array_over(&part, cnp.NPY_DOUBLE, True, new_lease(buffer)))
        else:
            values = cnp.PyArray_FROM_OTF(standard(length), cnp.NPY_DOUBLE, cnp.NPY_ARRAY_CARRAY)
            numbers = <double*>cnp.PyArray_DATA(<cnp.ndarray>values)
        for i in range(length if in_place else cnp.PyArray_SIZE(<cnp.ndarray>values)):
            numbers[i] = offset + scale * numbers[i]
        if not in_place:
            assign(view_of(buffer.allocation, &part, buffer.dtype_id, COUNTED), values, False, None, False)
        part.data, left = part.data + length * step, left - length
    return 0

"""Random buffers. They get the numbers that a Generator's own methods would give."""

cimport numpy as cnp

from allocdom._core.layout cimport Layout, element_count
from allocdom._core.transfer cimport assign
from allocdom._core.view cimport COUNTED, layout_of, view_of

cnp.import_array()

cdef Py_ssize_t CHUNK = 1 << 13  # keeps the generator's temporary, which no budget counts, small and in the cache


cdef int draw(View buffer, object generator, str method, double offset, double scale) except -1:
    """Fills a packed buffer with `offset + scale * x`, where the method draws each x."""
    cdef Layout whole = layout_of(buffer)
    cdef Py_ssize_t left = element_count(&whole), length, step = whole.itemsize, i
    cdef Layout part = Layout(whole.data, &length, &step, 1, whole.itemsize)
    cdef double* numbers
    standard = getattr(generator, method)
    while left:
        length = min(left, CHUNK)
        values = cnp.PyArray_FROM_OTF(standard(length), cnp.NPY_DOUBLE, cnp.NPY_ARRAY_CARRAY)
        numbers = <double*>cnp.PyArray_DATA(<cnp.ndarray>values)
        for i in range(cnp.PyArray_SIZE(<cnp.ndarray>values)):
            numbers[i] = offset + scale * numbers[i]
        assign(view_of(buffer.allocation, &part, buffer.code, COUNTED), values, False, None, False)
        part.data, left = part.data + length * step, left - length
    return 0

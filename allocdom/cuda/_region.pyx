"""Regions: plain descriptions of memory, for the code that talks to the driver. They keep nothing alive."""

import math
from collections import namedtuple

from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport Dims, as_tuple, extent, is_packed, may_share, parse_shape
from allocdom._core.ownership.allocation cimport place_of
from allocdom._core.ownership.view cimport View, array_over, layout_of


cdef Layout layout_in(object region, Dims* dims) except *:
    parse_shape(region.strides, dims.strides)
    cdef int ndim = parse_shape(region.shape, dims.shape)
    return Layout(<char*><size_t>region.address, &dims.shape[0], &dims.strides[0], ndim, region.dtype.itemsize)


class Region(namedtuple("Region", "address shape strides dtype kind device")):
    """Strides are in bytes."""

    __slots__ = ()

    @staticmethod
    def of(View buffer):
        cdef Layout layout = layout_of(buffer)
        return region_of(&layout, buffer.dtype_id, place_of(buffer.allocation))

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def nbytes(self):
        return self.size * self.dtype.itemsize

    @property
    def pageable(self):
        return self.kind in ("host", "shared")

    @property
    def packed(self):
        cdef Dims dims
        cdef Layout layout = layout_in(self, &dims)
        return is_packed(&layout, False)

    @property
    def span(self):
        """The lowest address, and the number of bytes from there to the end."""
        cdef Dims dims
        cdef Layout layout = layout_in(self, &dims)
        cdef uint64_t low, high
        extent(&layout, &low, &high)
        return low, high - low

    @property
    def mT(self):
        *batch, rows, columns = self.shape
        *steps, row, column = self.strides
        return self._replace(shape=(*batch, columns, rows), strides=(*steps, column, row))

    def with_axis(self, Py_ssize_t position):
        """With an axis of length 1 put in, `position` axes from the end."""
        cdef Py_ssize_t at = len(self.shape) - position
        return self._replace(
            shape=self.shape[:at] + (1,) + self.shape[at:], strides=self.strides[:at] + (0,) + self.strides[at:]
        )

    def broadcast_to(self, tuple shape):
        strides = [0] * len(shape) + [s if n != 1 else 0 for n, s in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=tuple(strides[len(strides) - len(shape):]))

    def overlaps(self, other):
        cdef Dims mine, theirs
        cdef Layout a = layout_in(self, &mine), b = layout_in(other, &theirs)
        return may_share(&a, &b)

    def array(self):
        """An ndarray over memory that the host can map."""
        cdef Dims dims
        cdef Layout layout = layout_in(self, &dims)
        return array_over(&layout, dtype_id_of(self.dtype), True, None)


cdef object region_of(Layout* layout, int dtype_id, Place place):
    return Region(
        <size_t>layout.data, as_tuple(layout.shape, layout.ndim), as_tuple(layout.strides, layout.ndim),
        descr_of(dtype_id), place.kind, place.device,
    )

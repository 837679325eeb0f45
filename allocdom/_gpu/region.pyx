"""Regions: how a plan sees memory. An address is a slot, which each call fills in, and an offset from it."""

import itertools
import math
from collections import namedtuple

from libc.stdint cimport uint64_t

from allocdom._core.array.layout cimport MAX_DIMS, Dims, Layout, as_tuple, extent, is_packed, may_share, parse_shape
from allocdom._core.array.strided_loop cimport MAX_LOOP_OPERANDS, Axis, merge_axes

cdef Py_ssize_t ORIGIN = 1LL << 60  # stands for a slot's address, so that offsets may be negative


cdef Layout layout_in(object region, Dims* dims) except *:
    parse_shape(region.strides, dims.strides)
    cdef int ndim = parse_shape(region.shape, dims.shape)
    cdef Py_ssize_t offset = region.offset
    return Layout(<char*>(ORIGIN + offset), &dims.shape[0], &dims.strides[0], ndim, region.dtype.itemsize)


class Region(namedtuple("Region", "slot offset shape strides dtype kind device slot_alignment aliased")):
    """Strides are in bytes. `aliased` says that it overlaps another operand, and that one of the two is written.

    Beside the kinds that the stream reaches, `kind` may be "number" (a value, passed to kernels as such). For a copy
    it may also be "pageable" (only the host reaches it) or "remote" (it is on another device).
    """

    __slots__ = ()

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def nbytes(self):
        return self.size * self.dtype.itemsize

    @property
    def alignment(self):
        """Of the first byte: a power of two, at most 16."""
        return math.gcd(self.slot_alignment, self.offset)

    @property
    def packed(self):
        """Whether it is contiguous in C order."""
        cdef Dims dims
        cdef Layout layout = layout_in(self, &dims)
        return is_packed(&layout, False)

    @property
    def span(self):
        """The lowest offset, and the number of bytes from there to the end."""
        cdef Dims dims
        cdef Layout layout = layout_in(self, &dims)
        cdef uint64_t low, high
        extent(&layout, &low, &high)
        return <Py_ssize_t>low - ORIGIN, high - low

    @property
    def mT(self):
        *batch, rows, columns = self.shape
        *steps, row, column = self.strides
        return self._replace(shape=(*batch, columns, rows), strides=(*steps, column, row))

    def shifted(self, nbytes):
        return self._replace(offset=self.offset + nbytes)

    def with_axis(self, Py_ssize_t position):
        """With an axis of length 1 put in, `position` axes from the end."""
        cdef Py_ssize_t at = len(self.shape) - position
        return self._replace(
            shape=self.shape[:at] + (1,) + self.shape[at:], strides=self.strides[:at] + (0,) + self.strides[at:]
        )

    def transposed(self, order):
        return self._replace(
            shape=tuple([self.shape[axis] for axis in order]), strides=tuple([self.strides[axis] for axis in order])
        )

    def part(self, slices):
        """With these slices, which have no step, taken from its first axes."""
        lengths = tuple([each.stop - each.start for each in slices])
        start = sum([each.start * stride for each, stride in zip(slices, self.strides)])
        return self._replace(offset=self.offset + start, shape=lengths + self.shape[len(slices):])

    def broadcast_to(self, tuple shape):
        strides = [0] * len(shape) + [s if n != 1 else 0 for n, s in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=tuple(strides[len(strides) - len(shape):]))

    def without_repeats(self):
        """Undoes broadcasting."""
        return self._replace(shape=tuple([n if stride else min(n, 1) for n, stride in zip(self.shape, self.strides)]))

    def overlaps(self, other):
        if self.slot != other.slot:
            return self.aliased and other.aliased
        cdef Dims mine, theirs
        cdef Layout a = layout_in(self, &mine), b = layout_in(other, &theirs)
        return may_share(&a, &b)


def memory_order(strides):
    """The axes, slowest first."""
    return [axis for _, axis in sorted([(-abs(stride), axis) for axis, stride in enumerate(strides)])]


def merged_axes(*regions):
    """`(length, each region's stride)` for as few axes as walk regions of one shape, in the first one's order."""
    cdef Axis axes[MAX_DIMS]
    cdef int count = len(regions), i, j
    if count > MAX_LOOP_OPERANDS:
        raise ValueError(f"at most {MAX_LOOP_OPERANDS} regions can be walked together")
    for i, axis in enumerate(reversed(memory_order(regions[0].strides))):
        axes[i].length = regions[0].shape[axis]
        for j in range(count):
            axes[i].strides[j] = regions[j].strides[axis]
    cdef int kept = merge_axes(axes, regions[0].ndim, count)
    return [(axes[i].length, as_tuple(axes[i].strides, count)) for i in range(kept - 1, -1, -1)]


def chunk_slices(tuple shape, most):
    """Tuples of slices that cut a shape, in C order, into parts of at most `most` elements."""
    cdef Py_ssize_t cut = 0
    while math.prod(shape[cut:]) > most:
        cut += 1
    if cut == 0:
        return [()]
    steps = [1] * (cut - 1) + [most // math.prod(shape[cut:])]
    return itertools.product(*[
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, steps)
    ])

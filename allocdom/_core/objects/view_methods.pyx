"""A buffer's methods that only give another view of its allocation. They need no access, and work on every kind."""

import operator

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t

from allocdom._core.array.dtypes cimport dtype_id_of, dtype_table
from allocdom._core.array.indexing cimport apply_itemsize, apply_transpose, parse_axis
from allocdom._core.array.layout cimport check_inside, element_count, parse_integers, parse_shape
from allocdom._core.ownership.view cimport layout_of

cnp.import_array()


cdef View derive_checked(View view, Layout* layout, int dtype_id):
    check_inside(layout, view.allocation.address, view.allocation.nbytes, dtype_table[dtype_id].alignment)
    return derive(view, layout, dtype_id)


cdef View transposed(View view, object axes):
    cdef Dims dims
    cdef Layout source = layout_of(view), result = scratch_layout(&dims)
    apply_transpose(&source, axes, &result)
    return derive(view, &result, view.dtype_id)


cdef View swapped(View view, int first, int second):
    cdef Layout layout = layout_of(view)
    cdef View result = derive(view, &layout, view.dtype_id)
    layout = layout_of(result)
    layout.shape[first], layout.shape[second] = layout.shape[second], layout.shape[first]
    layout.strides[first], layout.strides[second] = layout.strides[second], layout.strides[first]
    return result


cdef inline Layout without_axes(Layout* source, uint64_t dropped, Dims* dims) noexcept:
    """`dropped` has a bit for each axis."""
    cdef Layout result = Layout(source.data, &dims.shape[0], &dims.strides[0], 0, source.itemsize)
    cdef int axis
    for axis in range(source.ndim):
        if not dropped >> axis & 1:
            result.shape[result.ndim], result.strides[result.ndim] = source.shape[axis], source.strides[axis]
            result.ndim += 1
    return result


cdef View complex_part(View view, int part):
    cdef Layout layout = layout_of(view)
    layout.itemsize //= 2
    layout.data += part * layout.itemsize if element_count(&layout) else 0
    return derive(view, &layout, view.dtype_id - (cnp.NPY_CFLOAT - cnp.NPY_FLOAT))


@cython.no_gc
cdef class ViewMethods(Operators):
    def transpose(self, *axes):
        """A view with the axes permuted, or reversed if none are given.

        Parameters
        ----------
        *axes : int or tuple of int
            For each new axis, the old one that it is.

        Raises
        ------
        ValueError
            If they are not a permutation of the axes.

        Examples
        --------
        >>> buf.transpose(1, 0).strides
        (8, 16)
        """
        return transposed(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self):
        """A view with the axes reversed."""
        return transposed(self, None)

    @property
    def mT(self):
        """A view with the last two axes swapped."""
        if self.dimensions < 2:
            raise ValueError("mT needs a buffer with at least two dimensions")
        return swapped(self, self.dimensions - 2, self.dimensions - 1)

    def swapaxes(self, axis1, axis2, /):
        """A view with two axes swapped.

        Parameters
        ----------
        axis1, axis2 : int

        Raises
        ------
        numpy.exceptions.AxisError
            If there is no such axis.

        Examples
        --------
        >>> buf.swapaxes(0, 1).strides
        (8, 16)
        """
        return swapped(self, parse_axis(axis1, self.dimensions), parse_axis(axis2, self.dimensions))

    def squeeze(self, axis=None):
        """A view without axes of length 1.

        Parameters
        ----------
        axis : int or tuple of int, optional
            The axes to drop. By default, all that have length 1.

        Raises
        ------
        ValueError
            If one of them is longer.

        Examples
        --------
        >>> buf[:1].squeeze().shape
        (2,)
        """
        cdef Dims dims
        cdef Layout source = layout_of(self), result
        cdef uint64_t dropped = 0
        cdef int each
        if axis is None:
            for each in range(source.ndim):
                dropped |= <uint64_t>(source.shape[each] == 1) << each
        else:
            for named in axis if type(axis) is tuple else (axis,):
                each = parse_axis(named, source.ndim)
                if source.shape[each] != 1 or dropped >> each & 1:
                    raise ValueError(f"cannot squeeze axis {axis} out of shape {self.shape}")
                dropped |= 1ULL << each
        result = without_axes(&source, dropped, &dims)
        return derive(self, &result, self.dtype_id)

    def diagonal(self, Py_ssize_t offset=0, axis1=0, axis2=1):
        """A read-only view of a diagonal, which becomes the last axis.

        Parameters
        ----------
        offset : int
            How far above the main diagonal it lies.
        axis1, axis2 : int
            The axes of the rows and of the columns.

        Raises
        ------
        ValueError
            If the axes are the same, or do not exist.

        Examples
        --------
        >>> print(buf.diagonal())
        [4. 3.]
        """
        cdef Dims dims
        cdef Layout source = layout_of(self)
        cdef int rows = parse_axis(axis1, source.ndim), columns = parse_axis(axis2, source.ndim)
        if rows == columns:
            raise ValueError("a diagonal needs two different axes")
        cdef Layout result = without_axes(&source, 1ULL << rows | 1ULL << columns, &dims)
        cdef Py_ssize_t length = min(source.shape[rows] + min(offset, 0), source.shape[columns] - max(offset, 0))
        result.shape[result.ndim] = max(length, 0)
        result.strides[result.ndim] = source.strides[rows] + source.strides[columns]
        result.ndim += 1
        if element_count(&result):
            result.data += offset * source.strides[columns] if offset > 0 else -offset * source.strides[rows]
        cdef View diagonal = derive(self, &result, self.dtype_id)
        diagonal.flags |= READONLY
        return diagonal

    @property
    def real(self):
        """A view of the real parts."""
        return complex_part(self, 0) if cnp.PyTypeNum_ISCOMPLEX(self.dtype_id) else self

    @real.setter
    def real(self, value):
        self.real[...] = value

    @property
    def imag(self):
        """A view of the imaginary parts. For a real buffer, read-only zeros."""
        return complex_part(self, 1) if cnp.PyTypeNum_ISCOMPLEX(self.dtype_id) else np.zeros_like(self).as_readonly()

    @imag.setter
    def imag(self, value):
        if not cnp.PyTypeNum_ISCOMPLEX(self.dtype_id):
            raise TypeError(f"a buffer of {self.dtype} has no imaginary parts to set")
        self.imag[...] = value

    def view(self, dtype=None):
        """The same bytes as another dtype.

        Parameters
        ----------
        dtype : dtype, optional
            If its size differs, the last axis changes its length.

        Raises
        ------
        ValueError
            If the bytes are not aligned for it, or the last axis is not contiguous or does not divide.

        Examples
        --------
        >>> buf.view("u1").shape
        (2, 16)
        """
        cdef int dtype_id = self.dtype_id if dtype is None else dtype_id_of(dtype)
        cdef Dims dims
        cdef Layout source = layout_of(self), result = scratch_layout(&dims)
        apply_itemsize(&source, dtype_table[dtype_id].itemsize, &result)
        return derive_checked(self, &result, dtype_id)

    def as_strided(self, shape, strides, offset=0):
        """Any view that lies inside the allocation.

        Parameters
        ----------
        shape : int or tuple of int
        strides : int or tuple of int
            In bytes.
        offset : int
            In bytes, from this view's first element.

        Raises
        ------
        ValueError
            If an element would lie outside the allocation, or would not be aligned.

        Examples
        --------
        >>> buf.as_strided(2, 24).numpy()
        array([4., 3.])
        """
        cdef Dims dims
        cdef Py_ssize_t shift
        cdef Layout result = Layout(
            NULL, &dims.shape[0], &dims.strides[0], parse_shape(shape, dims.shape), self.item_bytes
        )
        if parse_integers(strides, dims.strides, "strides") != result.ndim:
            raise ValueError(f"the shape {shape} and the strides {strides} differ in length")
        parse_integers(operator.index(offset), &shift, "offset")
        result.data = <char*>(<size_t>self.data + shift)
        return derive_checked(self, &result, self.dtype_id)

    def as_readonly(self):
        """A view through which nothing can be written.

        Examples
        --------
        >>> buf.as_readonly().readonly
        True
        """
        cdef Layout layout = layout_of(self)
        cdef View result = derive(self, &layout, self.dtype_id)
        result.flags |= READONLY
        return result

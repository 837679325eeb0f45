"""What a `Buffer` tells of itself: its layout, its place, its owner and its state."""

cimport cython

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport as_tuple
from allocdom._core.dispatch.queue cimport is_busy
from allocdom._core.objects.printing cimport buffer_format, buffer_repr, buffer_str
from allocdom._core.ownership.allocation cimport place_of
from allocdom._core.ownership.view cimport READONLY, check_not_freed, owner_of


@cython.no_gc
cdef class Facts(ArrayMethods):
    @property
    def shape(self):
        """The length of each axis."""
        return as_tuple(&self.dims[0], self.dimensions)

    @property
    def strides(self):
        """In bytes."""
        return as_tuple(&self.dims[0] + self.dimensions, self.dimensions)

    @property
    def dtype(self):
        """NumPy's dtype for the elements."""
        return descr_of(self.dtype_id)

    @property
    def itemsize(self):
        """Bytes in one element."""
        return self.item_bytes

    @property
    def ndim(self):
        """The number of axes."""
        return self.dimensions

    @property
    def size(self):
        """The number of elements."""
        return size_of(self)

    @property
    def nbytes(self):
        """Bytes in this view's elements."""
        return size_of(self) * self.item_bytes

    @property
    def kind(self):
        """"host", "shared", "pinned", "managed" or "device"."""
        return place_of(self.allocation).kind

    @property
    def device(self):
        """The GPU's number, and 0 for host memory."""
        return place_of(self.allocation).device

    @property
    def domain(self):
        """The owner."""
        return owner_of(self)

    @property
    def allocation_id(self):
        """The same for all views of one allocation, and never reused."""
        return self.allocation.id

    @property
    def address(self):
        """The address of the first element."""
        check_not_freed(self, None)
        return <size_t>self.data

    @property
    def alignment(self):
        """The largest power of two that divides the first element's address."""
        return <size_t>self.data & -<size_t>self.data

    @property
    def c_contiguous(self):
        """Whether the elements are packed in C order."""
        return packed(self, False)

    @property
    def f_contiguous(self):
        """Whether the elements are packed in Fortran order."""
        return packed(self, True)

    @property
    def readonly(self):
        """Whether writing through this view is refused."""
        return self.flags & READONLY != 0

    @property
    def freed(self):
        """Whether `free()` has ended the allocation."""
        return self.allocation.buffers == 0

    @property
    def busy(self):
        """Whether a stream has unfinished work on any of these elements."""
        return is_busy(self)

    def __repr__(self):
        return buffer_repr(self)

    def __str__(self):
        return buffer_str(self)

    def __format__(self, str specification):
        return buffer_format(self, specification)

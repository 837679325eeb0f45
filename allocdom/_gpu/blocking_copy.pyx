"""Copies that the caller waits for. Each has a stream to itself, so that no other work can delay it."""

cimport cython
from cpython.object cimport PyObject
from libc.stdlib cimport labs

from allocdom._core.array.dtypes cimport Element
from allocdom._core.array.layout cimport MAX_DIMS, Dims, Layout, element_count
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.queue cimport Work
from allocdom._core.memory.places cimport Place
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.view cimport View, layout_of, new_buffer, steal_view
from allocdom._gpu.launches cimport Launch, is_reached, launch_of_copy
from allocdom._gpu.stream cimport GpuStream

from allocdom._core.objects.domain import Domain
from allocdom._gpu.copies import CHUNK_BYTES

# At most two chunks come from here for each copy, so that a domain at its limit can still be read.
staging_domain = Domain("staging")

cdef Owner staging_owner = staging_domain
cdef Py_ssize_t chunk_bytes = CHUNK_BYTES


cdef Work queue_copy(GpuStream stream, Placed target, Placed source, object kept):
    cdef Placed[2] pair = [source, target]
    cdef Launch launch = launch_of_copy(stream, pair, staging_owner)
    launch.keep(kept)
    launch.is_brief = False  # Its marker is needed at once.
    return stream.submit(launch, [], [], 0)


@cython.final
@cython.freelist(4)
cdef class Chunk:
    """A part of both arrays, with the same shape in each."""

    cdef Layout host, device
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef View staged
    cdef Work work


@cython.final
cdef class StagedCopy:
    """The host fills or empties one pinned chunk, and converts it, while the other crosses the bus."""

    cdef GpuStream stream
    cdef Placed host, device
    cdef Py_ssize_t shape[MAX_DIMS]
    cdef Py_ssize_t host_strides[MAX_DIMS]
    cdef Py_ssize_t device_strides[MAX_DIMS]
    cdef list leases
    cdef Chunk in_flight

    cdef int run(self, Layout* target) except -1:
        """Takes the axes in the device's order, so that its chunks are contiguous where that is possible."""
        cdef Py_ssize_t step
        cdef int axis, at
        for axis in range(target.ndim):
            at, step = axis, stride_along(self.device.layout, target, axis)
            while at and labs(self.device_strides[at - 1]) < labs(step):
                self.shape[at] = self.shape[at - 1]
                self.host_strides[at], self.device_strides[at] = self.host_strides[at - 1], self.device_strides[at - 1]
                at -= 1
            self.shape[at], self.device_strides[at] = target.shape[axis], step
            self.host_strides[at] = stride_along(self.host.layout, target, axis)
        self.copy_from_axis(0, target.ndim, self.host.layout.data, self.device.layout.data)
        return self.complete()

    cdef inline bint repeats(self, int axis) noexcept:
        """What is broadcast crosses the bus only once."""
        return self.host_strides[axis] == 0 and not self.host.written

    cdef int copy_from_axis(self, int axis, int ndim, char* host, char* device) except -1:
        if ndim == 0:
            return self.start(0, 0, 1, host, device)
        cdef Py_ssize_t inner = self.device.layout.itemsize, length = self.shape[axis], start = 0, rows
        cdef int i
        for i in range(axis + 1, ndim):
            inner *= 1 if self.repeats(i) else self.shape[i]
        rows = length if self.repeats(axis) and inner <= chunk_bytes else max(chunk_bytes // inner, 1)
        while start < length:
            if inner > chunk_bytes:
                self.copy_from_axis(axis + 1, ndim, host, device)
            else:
                self.start(axis, ndim - axis, min(rows, length - start), host, device)
            start += rows
            host += rows * self.host_strides[axis]
            device += rows * self.device_strides[axis]
        return 0

    cdef int start(self, int axis, int ndim, Py_ssize_t rows, char* host, char* device) except -1:
        cdef Chunk chunk = Chunk.__new__(Chunk)
        cdef Dims whole
        cdef int i
        for i in range(ndim):
            whole.shape[i] = self.shape[axis + i] if i else rows
            chunk.shape[i] = 1 if self.repeats(axis + i) else whole.shape[i]
        chunk.host = Layout(host, &chunk.shape[0], &self.host_strides[axis], ndim, self.host.layout.itemsize)
        chunk.device = Layout(device, &whole.shape[0], &self.device_strides[axis], ndim, self.device.layout.itemsize)
        pinned = self.stream.device_place.staging_place()
        chunk.staged = steal_view(
            new_buffer(staging_owner, pinned, self.device.dtype_id, chunk.shape, ndim, False, 256, False)
        )
        cdef Layout staged = layout_of(chunk.staged)
        cdef Placed near = Placed(&staged, self.device.dtype_id, <PyObject*>pinned, self.host.written, False)
        cdef Placed far = self.device
        far.layout = &chunk.device
        if self.host.written:
            chunk.work = queue_copy(self.stream, near, far, (chunk.staged, self.leases))
        else:
            copy_elements(&staged, near.dtype_id, &chunk.host, self.host.dtype_id)
            chunk.work = queue_copy(self.stream, far, near, (chunk.staged, self.leases))
        self.complete()
        self.in_flight = chunk
        return 0

    cdef int complete(self) except -1:
        cdef Chunk chunk = self.in_flight
        if chunk is None:
            return 0
        self.in_flight = None
        self.stream.wait_until_ended(chunk.work)
        cdef Layout staged = layout_of(chunk.staged)
        return copy_elements(&chunk.host, self.host.dtype_id, &staged, self.device.dtype_id) if self.host.written else 0


cdef inline Py_ssize_t stride_along(Layout* layout, Layout* target, int axis) noexcept:
    """Of a layout that is broadcast to the target's shape."""
    axis -= target.ndim - layout.ndim
    return layout.strides[axis] if axis >= 0 and layout.shape[axis] != 1 else 0


cdef bint copy_on(GpuStream stream, Placed target, Placed source, list leases) except -1:
    cdef Place to = <Place>target.place, of = <Place>source.place
    cdef Placed host = target if to.host_maps else source
    cdef Element number
    cdef Layout single = Layout(<char*>&number, NULL, NULL, 0, target.layout.itemsize), given
    cdef StagedCopy staged
    if not (to.host_maps or of.host_maps):
        if to.address_space is not of.address_space:
            return False
        try:
            work = queue_copy(stream, target, source, leases)
        except TypeError:  # Only the host knows every dtype.
            return False
    elif of.host_maps and element_count(source.layout) == 1:
        given = Layout(source.layout.data, NULL, NULL, 0, source.layout.itemsize)
        copy_elements(&single, target.dtype_id, &given, source.dtype_id)
        work = queue_copy(stream, target, Placed(&single, target.dtype_id, NULL, False, False), leases)
    elif is_reached(stream, <Place>host.place) and target.dtype_id == source.dtype_id:
        work = queue_copy(stream, target, source, leases)
    else:
        staged = StagedCopy.__new__(StagedCopy)
        staged.stream, staged.leases = stream, leases
        staged.host, staged.device = host, source if to.host_maps else target
        staged.run(target.layout)
        return True
    stream.wait_until_ended(work)
    return True


cdef bint copy_and_wait(object gpu, Placed target, Placed source, list leases) except -1:
    """See `Place.copy_now`. After an error the stream may still be busy, so it is not used again."""
    cdef list idle = gpu.idle_streams
    try:
        stream = idle.pop()
    except IndexError:
        stream = gpu.new_stream(f"{gpu.backend.name}-copy")
    cdef bint done = copy_on(stream, target, source, leases)
    idle.append(stream)
    return done

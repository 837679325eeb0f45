"""Memory that other libraries use, and let go of while their queued work may still need it.

Letting go makes no driver call: it may happen on any thread, and in the middle of a graph capture.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.queue cimport Work, wait_for
from allocdom._core.dispatch.queued_call cimport allocate_on
from allocdom._core.ownership.allocation cimport LENT
from allocdom._core.ownership.leases cimport Lease
from allocdom._core.ownership.view cimport View
from allocdom._gpu.launches cimport Launch

from allocdom._core.ownership.leases import lease_of
from allocdom._gpu.stream import add_collector


cdef enum:
    LARGE_BLOCK = 1 << 20

cdef dict followed = {}  # for each lent allocation's id, how many loans name each stream
cdef dict returned = {}  # lists of ended loans' terms, by the stream that must pass before they go, or by device
cdef list lenders_with_blocks = []


@cython.final
@cython.no_gc
cdef class Terms:
    """What outlasts a loan until the consumer's work has ended."""

    cdef Lease lease
    cdef GpuStream followed

    def __dealloc__(self):
        if self.followed is None:
            return
        allocation = self.lease.view.allocation
        with cython.critical_section(bookkeeping_lock):
            counts = <dict>followed[allocation.id]
            counts[self.followed] -= 1
            if not counts[self.followed]:
                del counts[self.followed]
            if not counts:
                del followed[allocation.id]
                allocation.flags &= ~LENT


@cython.no_gc
cdef class Loan:
    """Keeps a buffer's memory for as long as this lives, and then until the device has passed that point.

    Meanwhile our own accesses come after what has been queued on the stream `follow`. If all of the consumer's work is
    known to come before a marker on that stream, `is_complete` saves waiting for the whole device.
    """

    cdef Terms terms
    cdef object key

    def __init__(self, View buffer, device, GpuStream follow=None, bint is_complete=False):
        cdef Terms terms = Terms.__new__(Terms)
        terms.lease = lease_of(buffer)
        if follow is not None:
            with cython.critical_section(bookkeeping_lock):
                counts = <dict>followed.setdefault(buffer.allocation.id, {})
                counts[follow] = counts.get(follow, 0) + 1
                terms.followed = follow
                buffer.allocation.flags |= LENT
        self.terms, self.key = terms, follow if is_complete else device

    def __dealloc__(self):
        if self.terms is not None:
            with cython.critical_section(bookkeeping_lock):
                returned.setdefault(self.key, []).append(self.terms)


@cython.final
cdef class Block(Loan):
    """Memory at `ptr`, for a library that does not say on which streams it uses it."""

    cdef readonly size_t ptr, size

    def __init__(self, domain, nbytes, device, kind="device"):
        buffer = domain.allocate(nbytes, kind=kind, device=device.backend.label(device.index))
        self.ptr, self.size = buffer.address, nbytes
        Loan.__init__(self, buffer, device)


cdef Work mark(GpuStream stream, object key):
    """Queues work that does nothing, and keeps the loans that were returned under the key until it has ended."""
    cdef Launch launch = Launch.__new__(Launch)
    launch.kept = returned.pop(key, None)
    try:
        return stream.submit(launch, [], [], 0)
    except BaseException:
        if launch.kept and launch.point is None:  # The stream has not taken them over.
            returned.setdefault(key, []).extend(launch.kept)
        raise


cdef int order_after_consumers(uint64_t allocation_id, object holder) except -1:
    cdef Work work = holder if isinstance(holder, Work) else None, theirs
    cdef GpuStream stream
    for stream in list(followed.get(allocation_id, ())):
        if work is not None and work.queue is stream:
            continue
        theirs = mark(stream, stream.gpu if stream is stream.gpu.after_all else stream)
        if work is None or (isinstance(work.queue, GpuStream) and not (<GpuStream>work.queue).can_follow(stream)):
            wait_for(theirs, INFINITY)
        else:
            work.after.append(theirs)
    return 0


cdef int reclaim(object key) except -1:
    try:
        stream = key if isinstance(key, GpuStream) else key.stream_after_all()
        if stream._takes_work():
            mark(stream, key)
    except RuntimeError:  # The driver has failed, so the memory must stay.
        pass
    return 0


cdef int reclaim_returned(object gpu) except -1:
    return reclaim(gpu) if returned and gpu in returned else 0


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class StreamBlock:
    cdef readonly size_t ptr, size
    cdef Lender lender
    cdef View buffer

    def __dealloc__(self):
        if self.buffer is None:
            return
        with cython.critical_section(bookkeeping_lock):
            same_size = self.lender.dropped.get(self.size)
            if same_size is None:
                same_size = self.lender.dropped[self.size] = []
            (<list>same_size).append(self.buffer)
            self.lender.dropped_bytes += self.size
            if not self.lender.is_listed:
                self.lender.is_listed = True
                lenders_with_blocks.append(self.lender)


@cython.final
cdef class Lender:
    """Device memory for a library that uses each block on one stream, where the next block may reuse it at once."""

    def __cinit__(self, Owner domain not None, GpuStream stream not None):
        self.domain, self.stream, self.dropped = domain, stream, {}

    cpdef object take(self, Py_ssize_t nbytes):
        """An object with `ptr` and `size`, which has the memory for as long as it lives."""
        cdef StreamBlock block = StreamBlock.__new__(StreamBlock)
        block.lender, block.size = self, nbytes
        with cython.critical_section(bookkeeping_lock):
            same_size = self.dropped.get(nbytes)
            if same_size:
                block.buffer = (<list>same_size).pop()
                self.dropped_bytes -= nbytes
        if block.buffer is None:
            if LARGE_BLOCK <= nbytes <= self.dropped_bytes:  # Once they are pending, any that is large enough serves.
                self.release_dropped()
            place = self.stream.device_place
            block.buffer = allocate_on(self.stream, self.domain, place, cnp.NPY_UBYTE, &nbytes, 1, False, 256)
        block.ptr = <size_t>block.buffer.data
        return block

    cdef int release_dropped(self) except -1:
        """They go back to the pool when the stream has passed its present end."""
        if not (self.dropped and self.stream._takes_work()):
            return 0
        with cython.critical_section(bookkeeping_lock):
            buffers = [buffer for same_size in self.dropped.values() for buffer in same_size]
            self.dropped, self.dropped_bytes = {}, 0
        if buffers:
            self.stream.submit(None, [], buffers, 0)
        return 0


def collect(bint wait):
    """A marker after the whole device would ruin another library's capture, so only a caller in need sets one."""
    cdef Lender lender
    for key in list(returned):
        if wait or isinstance(key, GpuStream):
            reclaim(key)
    with cython.critical_section(bookkeeping_lock):
        lenders = lenders_with_blocks[:]
        del lenders_with_blocks[:]
    for lender in lenders:
        try:
            lender.release_dropped()
        except RuntimeError:  # The driver has failed, so the memory must stay.
            pass
        with cython.critical_section(bookkeeping_lock):
            lender.is_listed = len(lender.dropped) > 0
            if lender.is_listed:
                lenders_with_blocks.append(lender)


add_collector(collect)

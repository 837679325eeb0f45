"""The commands that a back end's stream must take, and the steps of a plan that give them."""

import operator

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from allocdom._gpu.region import Region

SCRATCH, STAGING, REPORT = SCRATCH_SLOT, STAGING_SLOT, REPORT_SLOT


cdef class CommandQueue(Queue):
    """Commands run in order. A compiled back end overrides these methods, and one in Python defines those they call.

    A marker is any object that stands for a point in the stream.
    """

    cdef int enter(self) except -1:
        """Comes before commands are queued, and `leave` after."""
        return 0

    cdef void leave(self) noexcept:
        pass

    cdef int queue_kernel(self, KernelStep step, uint64_t* words) except -1:
        cdef int i
        arguments = [
            <object>(<char*>words[i])[:step.arguments[i].value_size] if step.arguments[i].value_size else words[i]
            for i in range(step.count)
        ]
        self._queue_kernel(step.function, tuple(step.groups), tuple(step.group_size), step.shared_bytes, arguments)

    cdef int queue_copy(self, uint64_t target, uint64_t source, uint64_t nbytes) except -1:
        self._queue_copy(target, source, nbytes)

    cdef int queue_fill(self, uint64_t target, uint32_t word, uint64_t count) except -1:
        self._queue_fill(target, word, count)

    cdef int queue_host_call(self, HostFunction function, void* argument) except -1:
        cdef HostCall call = HostCall()
        call.function, call.argument = function, argument
        self._queue_host_call(call)

    cdef int queue_wait(self, object marker) except -1:
        self._queue_wait(marker)

    cdef object record(self):
        return self._record()

    cdef bint has_passed(self, object marker) except -1:
        return self._has_passed(marker)

    cdef int block_until(self, object marker) except -1:
        self._block_until(marker)

    cdef bint is_idle(self) except -1:
        """Whether it is known, without a marker, that all commands have ended."""
        return False

    cdef bint can_follow(self, Queue other) noexcept:
        """Whether `queue_wait` takes the other's markers."""
        return other.device_place is not None and other.device_place.address_space is self.device_place.address_space

    cdef bint is_alive(self) noexcept:
        """False in a forked child and at exit, where the driver must be left alone."""
        return True


@cython.final
cdef class HostCall:
    cdef HostFunction function
    cdef void* argument

    def __call__(self):
        with nogil:
            self.function(self.argument)


cdef class Step:
    """One command. Its arguments are regions, ints and None, which become words, and bytes, which are pointed to."""

    def __init__(self, *arguments):
        self.set_arguments(arguments)

    def __dealloc__(self):
        PyMem_Free(self.arguments)

    cdef int set_arguments(self, object arguments) except -1:
        if len(arguments) > MAX_ARGUMENTS:
            raise ValueError(f"a launch takes at most {MAX_ARGUMENTS} arguments, not {len(arguments)}")
        self.values = arguments
        self.arguments = <Argument*>PyMem_Malloc(len(arguments) * sizeof(Argument))
        if self.arguments == NULL:
            raise MemoryError
        for value in arguments:
            if type(value) is bytes:
                self.arguments[self.count] = Argument(CONSTANT_SLOT, <Py_ssize_t><char*>value, len(<bytes>value))
            elif type(value) is not int and isinstance(value, Region):
                size = value.dtype.itemsize if value.kind == "number" else 0
                self.arguments[self.count] = Argument(value.slot, value.offset, size)
            else:
                self.arguments[self.count] = Argument(CONSTANT_SLOT, value or 0, 0)
            self.count += 1
        return 0

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        raise NotImplementedError


cdef int parse_lengths(object value, uint32_t* lengths, str what) except -1:
    cdef Py_ssize_t i
    lengths[0] = lengths[1] = lengths[2] = 1
    given = (value,) if type(value) is int or not hasattr(value, "__len__") else tuple(value)
    for i, length in enumerate(given or (0,)):
        if i == 3 or not 0 < (length if type(length) is int else operator.index(length)) < 1 << 30 << 2:
            raise ValueError(f"{what} must be one to three positive ints, not {value!r}")
        lengths[i] = length
    return 0


cdef class KernelStep(Step):
    def __init__(self, function, groups, group_size, shared_bytes, arguments):
        self.set_launch(function, groups, group_size, shared_bytes)
        self.set_arguments(arguments)

    cdef int set_launch(self, function, groups, group_size, shared_bytes) except -1:
        parse_lengths(groups, self.groups, "grid")
        parse_lengths(group_size, self.group_size, "block")
        if not 0 <= shared_bytes < 1 << 30:
            raise ValueError(f"shared_bytes must be a size that a block can have, not {shared_bytes!r}")
        self.function, self.shared_bytes = function, shared_bytes
        return 0

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        return stream.queue_kernel(self, words)


@cython.final
cdef class CopyStep(Step):
    """Takes the target, the source and the number of bytes."""

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        return stream.queue_copy(words[0], words[1], words[2])


@cython.final
cdef class FillStep(Step):
    """Takes the target, a value of four bytes, and how often to repeat it."""

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        return stream.queue_fill(words[0], (<uint32_t*>words[1])[0], words[2])


cdef void copy_axes(char* target, char* source, Py_ssize_t run, Py_ssize_t* axes, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if count == 0:
        memcpy(target, source, run)
        return
    for i in range(axes[0]):
        copy_axes(target + i * axes[1], source + i * axes[2], run, axes + 3, count - 1)


cdef void copy_and_free(void* argument) noexcept nogil:
    cdef Py_ssize_t* words = <Py_ssize_t*>argument
    copy_axes(<char*>words[0], <char*>words[1], words[2], words + 4, words[3])
    free(words)


@cython.final
cdef class HostCopyStep(Step):
    """A copy that a host thread makes in the stream's order. It needs no GIL, so it cannot deadlock with a waiter.

    Takes the target, the source, the contiguous bytes, the number of axes, and each axis's length and two strides.
    """

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        cdef void* argument = malloc(self.count * sizeof(uint64_t))
        if argument == NULL:
            raise MemoryError
        memcpy(argument, words, self.count * sizeof(uint64_t))
        return stream.queue_host_call(copy_and_free, argument)


@cython.final
cdef class ActionStep(Step):
    """Calls a Python function that queues commands of its own."""

    cdef object action

    def __init__(self, action):
        self.action = action

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        self.action()


cdef int replay(CommandQueue stream, tuple steps, uint64_t* addresses) except -1:
    cdef uint64_t words[MAX_ARGUMENTS]
    cdef Step step
    cdef int i
    for step in steps:
        for i in range(step.count):
            words[i] = addresses[step.arguments[i].slot] + step.arguments[i].offset
        step.issue(stream, words)
    return 0

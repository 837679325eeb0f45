from libc.stdint cimport uint32_t, uint64_t

from allocdom._core.dispatch.queue cimport Queue


cdef enum:
    MAX_ARGUMENTS = 256

# The slots: where the addresses of one call are kept. The first always holds 0.
cdef enum:
    CONSTANT_SLOT, SCRATCH_SLOT, STAGING_SLOT, REPORT_SLOT, FIRST_OPERAND_SLOT

# A step's argument is one word: a slot's address plus an offset.
cdef struct Argument:
    int slot
    Py_ssize_t offset
    Py_ssize_t value_size  # If it is not 0, the word points to a value of this many bytes.

ctypedef void (*HostFunction)(void* argument) noexcept nogil


cdef class CommandQueue


cdef class Step:
    cdef Argument* arguments
    cdef int count
    cdef object values  # what the arguments point into

    cdef int set_arguments(self, object arguments) except -1
    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1


cdef class KernelStep(Step):
    cdef object function
    cdef uint32_t groups[3]
    cdef uint32_t group_size[3]
    cdef uint32_t shared_bytes

    cdef int set_launch(self, function, groups, group_size, shared_bytes) except -1


cdef class CommandQueue(Queue):
    cdef object gpu  # its Device

    cdef int enter(self) except -1
    cdef void leave(self) noexcept
    cdef int queue_kernel(self, KernelStep step, uint64_t* words) except -1
    cdef int queue_copy(self, uint64_t target, uint64_t source, uint64_t nbytes) except -1
    cdef int queue_fill(self, uint64_t target, uint32_t word, uint64_t count) except -1
    cdef int queue_host_call(self, HostFunction function, void* argument) except -1
    cdef int queue_wait(self, object marker) except -1
    cdef object record(self)
    cdef bint has_passed(self, object marker) except -1
    cdef int block_until(self, object marker) except -1
    cdef bint is_idle(self) except -1
    cdef bint can_follow(self, Queue other) noexcept
    cdef bint is_alive(self) noexcept


cdef int replay(CommandQueue stream, tuple steps, uint64_t* addresses) except -1

"""Finds the driver's functions at run time, and calls them."""

import functools
import os

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask

from allocdom.cuda import _constants as cu
from allocdom.cuda import _prototypes
from allocdom.errors import CudaError, CudaUnavailableError

# Every argument of these is an integer or a pointer. On x86-64 and aarch64 Linux each takes one register or
# one stack slot, and a callee ignores any extra ones, so this one type serves for all functions.
ctypedef uint64_t W
ctypedef int (*AnyFunction)(W, W, W, W, W, W, W, W, W, W, W) noexcept nogil

cdef extern from "Python.h":
    bint Py_IsInitialized()

cdef extern from *:
    """
    static __thread int capture_depth, capture_mode;
    """
    int capture_depth, capture_mode

cdef tuple ENDING = (cu.CUDA_ERROR_DEINITIALIZED, cu.CUDA_ERROR_CONTEXT_IS_DESTROYED)
cdef int RELAXED_CAPTURE = cu.CU_STREAM_CAPTURE_MODE_RELAXED
cdef bint initialized = False, forked = False
cdef Function push_context, pop_context, exchange_capture_mode


cdef bint may_call_driver() noexcept:
    """For frees, which are skipped in a forked child and at exit."""
    return not forked and Py_IsInitialized()


cdef int check_process() except -1:
    if forked:
        raise CudaUnavailableError("CUDA cannot be used in a process forked after its first use: spawn it instead")
    return 0


@cython.final
cdef class Function:
    """Takes ints, bytes (by address) and None (a null pointer). Raises CudaError, and releases the GIL."""

    def __cinit__(self, str name, str letters, size_t pointer):
        self.name, self.letters, self.pointer = name, letters.encode(), <void*>pointer

    def __bool__(self):
        return self.pointer != NULL

    def __call__(self, *arguments):
        cdef uint64_t w[MOST_ARGUMENTS]
        cdef uint64_t results[2]
        cdef Py_ssize_t i, given = 0, outputs = 0
        cdef const char* letters = self.letters
        check_process()
        if self.pointer == NULL:
            raise CudaUnavailableError(f"this CUDA driver is too old: it lacks {self.name}")
        if len(arguments) != self.letters.count(b"i") + self.letters.count(b"q"):
            raise TypeError(f"{self.name} takes {self.letters.decode()}, not {len(arguments)} arguments")
        for i in range(MOST_ARGUMENTS):
            w[i] = 0
        for i in range(len(self.letters)):
            if letters[i] in b"IQ":
                results[outputs] = 0
                w[i] = <uint64_t>&results[outputs]
                outputs += 1
                continue
            argument = arguments[given]
            given += 1
            if type(argument) is bytes:
                w[i] = <uint64_t><const char*>argument
            elif argument is not None:
                if letters[i] == ord("i") and not -(1 << 31) <= argument < <object>(1ULL << 32):
                    raise ValueError(f"{argument} is too large for {self.name}")
                w[i] = PyLong_AsUnsignedLongLongMask(argument)
        self.call(w)
        if outputs == 2:
            return results[0], results[1]
        return results[0] if outputs else None

    cdef int status(self, uint64_t a=0, uint64_t b=0) noexcept:
        """For functions that never wait. It keeps the GIL."""
        return (<AnyFunction>self.pointer)(a, b, 0, 0, 0, 0, 0, 0, 0, 0, 0)

    cdef int call(self, uint64_t* w) except -1:
        """There must be room for MOST_ARGUMENTS words."""
        cdef int status
        with nogil:
            status = (<AnyFunction>self.pointer)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10])
        return self.check(status)

    cdef int call_with(self, uint64_t a, uint64_t b=0, uint64_t c=0, uint64_t d=0) except -1:
        cdef uint64_t[MOST_ARGUMENTS] words = [a, b, c, d, 0, 0, 0, 0, 0, 0, 0]
        return self.call(words)

    cdef int check(self, int status) except -1:
        cdef const char* name = NULL
        if status == 0:
            return 0
        (<Function>driver.cuGetErrorName).status(status, <uint64_t>&name)
        meaning = f" ({name.decode()})" if name else ""
        raise CudaError(f"{self.name} failed with code {status}{meaning}", call=self.name, code=status)

    cdef void check_quietly(self, int status) noexcept:
        """For frees, which have nobody to raise to: a failure goes to `sys.unraisablehook`."""
        if status and status not in ENDING:
            self.check(status)


class Driver:
    """The driver's functions, as attributes. The first use initializes CUDA."""

    def __getattr__(self, name):
        if name not in _prototypes.DRIVER:
            raise AttributeError(name)
        vars(self).update(load_driver())
        return vars(self)[name]


cdef dict load_driver():
    global initialized, push_context, pop_context, exchange_capture_mode
    try:
        from cuda.bindings import driver as bindings
    except ImportError as error:
        raise CudaUnavailableError("CUDA needs the cuda-bindings package: install allocdom[cuda]") from error
    try:
        status, = bindings.cuInit(0)
    except Exception as error:  # With no driver, the bindings raise rather than return a code.
        raise CudaUnavailableError(f"there is no CUDA driver: {error}") from None
    if status:
        raise CudaUnavailableError(f"CUDA found no usable GPU: cuInit gave {status.name}")
    initialized = True
    functions = {}
    for name, (version, letters) in _prototypes.DRIVER.items():
        status, pointer, _ = bindings.cuGetProcAddress(name.encode(), version, 1)
        functions[name] = Function(name, letters, 0 if status else int(pointer))
    if not functions["cuStreamGetId"]:
        raise CudaUnavailableError("allocdom needs a driver for CUDA 12 or later")
    push_context, pop_context = functions["cuCtxPushCurrent"], functions["cuCtxPopCurrent"]
    exchange_capture_mode = functions["cuThreadExchangeStreamCaptureMode"]
    return functions


driver = Driver()


@cython.final
cdef class Context:
    """A device's primary context. A `with` block makes it current, and then restores the caller's."""

    def __cinit__(self, int device):
        count = driver.cuDeviceGetCount()
        if not 0 <= device < count:
            raise CudaUnavailableError(f"there is no GPU {device}: the driver reports {count}")
        self.device = device
        self.ordinal = driver.cuDeviceGet(device)
        self.handle = driver.cuDevicePrimaryCtxRetain(self.ordinal)  # Never released: that would reset it.

    cdef int push(self) except -1:
        global capture_depth, capture_mode
        check_process()
        push_context.check(push_context.status(self.handle))
        capture_depth += 1
        if capture_depth == 1:
            # Otherwise our allocations and queries would ruin a graph capture on any other thread.
            capture_mode = RELAXED_CAPTURE
            exchange_capture_mode.status(<uint64_t>&capture_mode)
        return 0

    cdef void pop(self) noexcept:
        global capture_depth
        cdef uint64_t popped
        capture_depth -= 1
        if capture_depth == 0:
            exchange_capture_mode.status(<uint64_t>&capture_mode)
        pop_context.check_quietly(pop_context.status(<uint64_t>&popped))

    def __enter__(self):
        self.push()
        return self

    def __exit__(self, error_type, error, trace, /):
        self.pop()

    def attribute(self, int number):
        return driver.cuDeviceGetAttribute(number, self.ordinal)

    @property
    def compute_capability(self):
        major, minor = cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        return self.attribute(major), self.attribute(minor)

    def request(self, function, *arguments):
        """Calls a function that allocates."""
        try:
            with self:
                return function(*arguments)
        except CudaError as error:
            if error.code == cu.CUDA_ERROR_OUT_OF_MEMORY:
                raise MemoryError(str(error)) from None
            raise

    def destroy(self, Function function, *handle, keep=None):
        """Calls a function that frees, from a finalizer on any thread. `keep` lives until it has worked."""
        if may_call_driver():
            try:
                with self:
                    function(*handle)
            except CudaError as error:
                if error.code not in ENDING:
                    postponed.append((self, function, handle, keep))


cdef list postponed = []


def retry_postponed(wait):
    for _ in range(len(postponed)):
        context, function, handle, keep = postponed.pop(0)
        context.destroy(function, *handle, keep=keep)


@functools.cache
def context_of(device):
    return Context(device)


def note_fork():
    global forked
    forked = initialized


os.register_at_fork(after_in_child=note_fork)

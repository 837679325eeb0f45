"""CUDA streams: the commands that the shared launch path gives, as driver calls."""

import weakref
from collections import deque

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from allocdom._core.base.system cimport current_thread
from allocdom._gpu.commands cimport MAX_ARGUMENTS, CommandQueue, HostFunction, KernelStep, Step
from allocdom._gpu.stream cimport GpuStream
from allocdom.cuda._driver cimport MOST_ARGUMENTS, Context, Function, may_call_driver

from allocdom._core.memory.backend import backend_named
from allocdom._gpu.stream import add_collector
from allocdom.cuda import _constants as cu
from allocdom.cuda._bindings import library_function
from allocdom.cuda._driver import context_of, driver, retry_postponed

cdef int NOT_READY = cu.CUDA_ERROR_NOT_READY, CAPTURE_IMPLICIT = cu.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
cdef uint64_t LEGACY = cu.CU_STREAM_LEGACY, PER_THREAD = cu.CU_STREAM_PER_THREAD

cdef object by_driver_id = weakref.WeakValueDictionary()
cdef dict contexts_by_handle = {}
cdef object recent_wrappers = deque(maxlen=32)  # kept alive, so that they are not made anew for each call

cdef Function launch_kernel, launch_host_function, copy_bytes, fill_words, wait_event, query_stream, is_capturing
cdef Function record_event, query_event, synchronize_event


cdef int look_up_functions() except -1:
    global launch_kernel, launch_host_function, copy_bytes, fill_words, wait_event, query_stream, is_capturing
    global record_event, query_event, synchronize_event
    launch_kernel, launch_host_function = driver.cuLaunchKernel, driver.cuLaunchHostFunc
    copy_bytes, fill_words, wait_event = driver.cuMemcpyAsync, driver.cuMemsetD32Async, driver.cuStreamWaitEvent
    record_event, query_event, synchronize_event = driver.cuEventRecord, driver.cuEventQuery, driver.cuEventSynchronize
    query_stream, is_capturing = driver.cuStreamQuery, driver.cuStreamIsCapturing
    return 0


@cython.final
cdef class LoadedKernel:
    cdef uint64_t handle
    cdef uint32_t shared_bytes  # the most that it has been allowed to ask for

    def __cinit__(self, uint64_t handle):
        self.handle = handle


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Marker:
    """A recorded event. It goes back to its device's spare ones."""

    cdef uint64_t event
    cdef list spares

    def __dealloc__(self):
        if self.event:
            self.spares.append(self.event)


cdef bint captures(uint64_t handle) except -1:
    """The legacy stream would join the capture of any blocking stream."""
    cdef int capturing = 0, status = is_capturing.status(handle, <uint64_t>&capturing)
    return status == CAPTURE_IMPLICIT or is_capturing.check(status) or capturing != 0


cdef int refuse_capture(uint64_t handle) except -1:
    if captures(handle):
        raise RuntimeError("this stream is capturing a CUDA graph, and guards cannot see a graph's replays")
    return 0


@cython.no_gc_clear
cdef class Stream(GpuStream):
    """A CUDA stream. As a `with` block, it synchronizes at the end.

    Parameters
    ----------
    device : int or str
        The GPU's number, or text such as "cuda:1".
    name : str, optional
        What messages call it.

    Raises
    ------
    CudaUnavailableError
        If there is no such GPU.

    Examples
    --------
    >>> with cuda.Stream() as stream:
    ...     on_gpu = buf.to("device", stream=stream)
    """

    cdef readonly uint64_t _handle
    cdef readonly Context context
    cdef readonly bint _owns_handle
    cdef object owner  # of a wrapped handle
    cdef list spare_events
    cdef dict library_handles, spare_library_handles
    cdef Function destroy

    def __init__(self, device=0, name=None):
        backend = backend_named("cuda")
        GpuStream.__init__(self, backend.device(backend.index_of(device)), name)
        self.bind()
        with self.context:
            self._handle = driver.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING)
            self._owns_handle = self.is_private = True
            by_driver_id[self.context.device, driver.cuStreamGetId(self._handle)] = self

    cdef int bind(self) except -1:
        self.context, self.spare_events, self.destroy = self.gpu.context, self.gpu.spare_events, driver.cuStreamDestroy
        self.library_handles, self.spare_library_handles = {}, self.gpu.spare_library_handles
        return look_up_functions()

    def __del__(self):
        # Unfinished work keeps a stream alive, so its handles are idle.
        for library, handle in (self.library_handles or {}).items():
            self.spare_library_handles.setdefault(library, []).append(handle)
        if self._owns_handle:
            self.context.destroy(self.destroy, self._handle)

    @staticmethod
    def wrap(stream, device=None):
        """Our stream for another library's, which it keeps alive.

        Parameters
        ----------
        stream : object or int
            A stream of PyTorch, CuPy or cuda.core, or a `CUstream`.
        device : int or str, optional
            Whose legacy or per-thread stream is meant. By default, the current device's.

        Raises
        ------
        RuntimeError
            If the stream is capturing a graph.
        ValueError
            If it belongs to a context other than its device's primary one.

        Examples
        --------
        >>> cuda.Stream.wrap(0).handle  # the legacy stream
        1
        """
        if isinstance(stream, Stream):
            return stream
        handle, own_device = identify(stream)
        if is_capturing is None:
            look_up_functions()
        cdef Context context = context_of_stream(handle, device if own_device is None else own_device)
        with context:
            refuse_capture(handle)  # Asking a capturing stream for its id would ruin the capture.
            key = context.device, driver.cuStreamGetId(handle)
        cdef Stream wrapper = by_driver_id.get(key)
        if wrapper is None:
            wrapper = Stream.__new__(Stream)
            wrapper.set_up(backend_named("cuda").device(context.device))
            wrapper.bind()
            wrapper._handle, wrapper.name = handle, f"cuda-{handle:#x}"
            wrapper = by_driver_id.setdefault(key, wrapper)
            recent_wrappers.append(wrapper)
        if not isinstance(stream, int) and not wrapper._owns_handle:
            wrapper.owner = stream
        return wrapper

    @property
    def handle(self):
        """The `CUstream`, as an int."""
        self.share()
        return self._handle

    def __cuda_stream__(self):
        return 0, self.handle

    def _takes_work(self):
        if not self.is_alive():
            return False
        with self.context:
            return not captures(self._handle)

    def _refuse_capture(self):
        refuse_capture(self._handle)

    cdef int enter(self) except -1:
        self.context.push()
        if self.is_private:
            return 0
        try:
            return refuse_capture(self._handle)
        except BaseException:
            self.context.pop()
            raise

    cdef void leave(self) noexcept:
        self.context.pop()

    cdef int queue_kernel(self, KernelStep step, uint64_t* words) except -1:
        cdef LoadedKernel kernel = step.function
        cdef uint64_t pointers[MAX_ARGUMENTS]
        cdef int i
        if step.shared_bytes > kernel.shared_bytes:  # Past 48 KiB in all, a kernel has to ask.
            attribute = cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.cuFuncSetAttribute(kernel.handle, attribute, step.shared_bytes)
            kernel.shared_bytes = step.shared_bytes
        for i in range(step.count):
            pointers[i] = words[i] if step.arguments[i].value_size else <uint64_t>&words[i]
        cdef uint64_t[MOST_ARGUMENTS] arguments = [
            kernel.handle, step.groups[0], step.groups[1], step.groups[2], step.group_size[0], step.group_size[1],
            step.group_size[2], step.shared_bytes, self._handle, <uint64_t>&pointers[0], 0,
        ]
        return launch_kernel.call(arguments)

    cdef int queue_copy(self, uint64_t target, uint64_t source, uint64_t nbytes) except -1:
        return copy_bytes.call_with(target, source, nbytes, self._handle)

    cdef int queue_fill(self, uint64_t target, uint32_t word, uint64_t count) except -1:
        return fill_words.call_with(target, word, count, self._handle)

    cdef int queue_host_call(self, HostFunction function, void* argument) except -1:
        return launch_host_function.call_with(self._handle, <uint64_t>function, <uint64_t>argument)

    cdef int queue_wait(self, object marker) except -1:
        return wait_event.call_with(self._handle, (<Marker?>marker).event, 0)

    cdef object record(self):
        cdef Marker marker = Marker.__new__(Marker)
        cdef bint has_entered = self.issuer == current_thread()
        if not has_entered:
            self.enter()
        try:
            marker.spares = self.spare_events
            try:
                marker.event = self.spare_events.pop()
            except IndexError:
                marker.event = driver.cuEventCreate(cu.CU_EVENT_DISABLE_TIMING)
            self.record_into(marker.event)
        finally:
            if not has_entered:
                self.leave()
        return marker

    cdef int record_into(self, uint64_t event) except -1:
        return record_event.call_with(event, self._handle)

    cdef bint ask(self, Function query, uint64_t handle) except -1:
        self.context.push()
        cdef int status = query.status(handle)
        self.context.pop()
        return status != NOT_READY and query.check(status) == 0

    cdef bint has_passed(self, object marker) except -1:
        return self.ask(query_event, (<Marker>marker).event)

    cdef bint is_idle(self) except -1:
        return self.ask(query_stream, self._handle)

    cdef int block_until(self, object marker) except -1:
        with self.context:
            return synchronize_event.call_with((<Marker>marker).event)

    cdef bint is_alive(self) noexcept:
        return may_call_driver()

    cdef uint64_t library_handle(self, str library) except 0:
        """Each stream needs its own, because a handle has state on the device."""
        handle = self.library_handles.get(library)
        if handle is None:
            try:
                handle = self.spare_library_handles[library].pop()
            except LookupError:
                handle = library_function(f"{library}.create")()
            library_function(f"{library}.set_stream")(handle, self._handle)
            self.library_handles[library] = handle
        return handle


@cython.final
cdef class StreamAfterAll(Stream):
    """Its markers come after all the work on the device. Setting one ruins any capture that is in progress there."""

    cdef int record_into(self, uint64_t event) except -1:
        if driver.cuCtxRecordEvent:
            driver.cuCtxRecordEvent(self.context.handle, event)
            return 0
        driver.cuCtxSynchronize()
        return Stream.record_into(self, event)


@cython.final
cdef class LibraryStep(Step):
    """A call of cuBLAS or cuSOLVER. The stream's handle goes before its arguments."""

    cdef object function
    cdef str library

    def __init__(self, function, *arguments):
        self.function, self.library = function, function.library
        self.set_arguments(arguments)

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        cdef int i
        self.function((<Stream>stream).library_handle(self.library), *[words[i] for i in range(self.count)])
        return 0


@cython.final
cdef class DriverStep(Step):
    """A call of the driver. The stream goes after its arguments."""

    cdef Function function

    def __init__(self, Function function, *arguments):
        self.function = function
        self.set_arguments(arguments)

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        words[self.count] = (<Stream>stream)._handle
        return self.function.call(words)


@cython.final
cdef class PitchedCopyStep(Step):
    """Takes the target, the source, and a CUDA_MEMCPY2D that lacks their addresses."""

    cdef int issue(self, CommandQueue stream, uint64_t* words) except -1:
        cdef uint64_t description[32]
        memcpy(description, <void*>words[2], self.arguments[2].value_size)
        description[TARGET_WORD], description[SOURCE_WORD] = words[0], words[1]
        return (<Function>driver.cuMemcpy2DAsync).call_with(<uint64_t>&description[0], (<Stream>stream)._handle)


cdef int TARGET_WORD = cu.CUDA_MEMCPY2D.dstDevice.offset // 8, SOURCE_WORD = cu.CUDA_MEMCPY2D.srcDevice.offset // 8


cdef tuple identify(object stream):
    """The handle of another library's stream, and its device if the handle does not tell."""
    if isinstance(stream, int):
        return int(stream) or LEGACY, None
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif (handle := getattr(stream, "cuda_stream", getattr(stream, "ptr", None))) is None:
        raise TypeError(f"a CUDA stream is needed here, not {type(stream).__name__}")
    device = getattr(stream, "device_index", getattr(stream, "device_id", None))
    return int(handle) or LEGACY, device if isinstance(device, int) and device >= 0 else None


cdef Context context_of_stream(uint64_t handle, object device):
    if handle <= PER_THREAD:
        if device is None:
            device = driver.cuCtxGetDevice() if driver.cuCtxGetCurrent() else 0
        return context_of(backend_named("cuda").index_of(device) if isinstance(device, str) else device)
    refuse_capture(handle)
    own = driver.cuStreamGetCtx(handle)
    if own not in contexts_by_handle:
        driver.cuCtxPushCurrent(own)
        try:
            context = context_of(driver.cuCtxGetDevice())
        finally:
            driver.cuCtxPopCurrent()
        if context.handle != own:
            raise ValueError("this stream belongs to a context other than its device's primary one")
        contexts_by_handle[own] = context
    return contexts_by_handle[own]


add_collector(retry_postponed)

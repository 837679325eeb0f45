"""Memory that comes from other libraries, and memory that goes to them."""

import weakref
from typing import Any

import numpy as np

from allocdom._core.memory.backend import backend_named
from allocdom._core.objects.adoption import adopt_strided
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain
from allocdom._gpu.lending import Loan
from allocdom.cuda import _constants as cu
from allocdom.cuda._device import CudaDevice, locate
from allocdom.cuda._driver import driver
from allocdom.cuda._stream import Stream

_interface_loans: dict[int, Loan] = {}  # by the id of the buffer


def gpu(device: int | str) -> CudaDevice:
    backend: Any = backend_named("cuda")
    found: CudaDevice = backend.device(backend.index_of(device))
    return found


class _Registration:
    def __init__(self, device: int | str, array: Any, address: int, nbytes: int) -> None:
        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        flags |= 0 if array.flags.writeable else cu.CU_MEMHOSTREGISTER_READ_ONLY
        self.array, self.address = array, 0
        self.context, self.unregister = gpu(device).context, driver.cuMemHostUnregister
        with self.context:
            driver.cuMemHostRegister(address, nbytes, flags)
            self.address = address
            if driver.cuMemHostGetDevicePointer(address, 0) != address:
                raise BufferError("this GPU sees registered memory at another address: copy it to a pinned buffer")

    def __del__(self) -> None:
        if self.address:
            self.context.destroy(self.unregister, self.address, keep=self.array)


def pin(obj: Any, *, domain: Domain, device: int | str = 0) -> Buffer:
    """Pins host memory where it is, and adopts it as a "pinned" buffer. It is unpinned when that goes.

    Parameters
    ----------
    obj : ndarray or object with the buffer protocol
        It is kept alive, and stays read-only if it was.

    Raises
    ------
    TypeError, ValueError
        If the memory is already a buffer's.
    CudaError
        If the driver refuses, as it does for pages that are pinned already.

    Examples
    --------
    >>> cuda.pin(np.zeros(1000), domain=dom).kind
    'pinned'
    """
    if isinstance(obj, Buffer):
        raise TypeError("a buffer keeps its kind: copy it with to('pinned')")
    array = np.asarray(obj if isinstance(obj, np.ndarray) else memoryview(obj))
    low, high = np.lib.array_utils.byte_bounds(array)
    keeper = _Registration(device, array, low, high - low) if array.size else array
    layout = array.ctypes.data, array.shape, array.strides, array.dtype
    buffer = adopt_strided(domain, *layout, "pinned", gpu(device).index, not array.flags.writeable, keeper)
    if buffer.kind != "pinned":
        raise ValueError("this memory already belongs to a host buffer: copy that with to('pinned')")
    return buffer


def adopt_array_interface(domain: Domain, source: Any) -> Buffer:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("a masked CUDA array cannot be adopted")
    (address, readonly), dtype = interface["data"], np.dtype(interface["typestr"])
    shape = tuple(interface["shape"])
    kind, device = locate(address) if 0 not in shape else ("device", 0)
    buffer = adopt_strided(domain, address, shape, interface.get("strides"), dtype, kind, device, readonly, source)
    # Producers before version 3 name no stream, and mostly work on the legacy one.
    handle = interface.get("stream") if interface["version"] >= 3 else cu.CU_STREAM_LEGACY
    if handle is not None:
        Stream.wrap(handle, device)._follow(buffer)
    return buffer


def _order(stream: Stream, buffer: Buffer) -> None:
    stream._enqueue(None, [buffer], [] if buffer.readonly else [buffer])


def _lasting_stand_in(stream: Stream) -> Stream:
    """A stream whose markers come after this one's work, and that is still there if its owner destroys it."""
    if stream._owns_handle:
        return stream
    if stream._handle > cu.CU_STREAM_PER_THREAD and driver.cuStreamGetFlags(stream._handle) & cu.CU_STREAM_NON_BLOCKING:
        return gpu(stream.device).stream_after_all()
    return Stream.wrap(cu.CU_STREAM_LEGACY, stream.device)


def lend(buffer: Buffer, consumer: int | None) -> Loan:
    """For DLPack: orders the consumer's stream after all work on the buffer. -1 asks for no order."""
    if consumer == 0 or not (consumer is None or consumer >= -1):
        raise ValueError(f"{consumer} is not a stream that DLPack allows for CUDA")
    device = gpu(buffer.device)
    if consumer == -1:
        return Loan(buffer, device)
    stream = Stream.wrap(consumer or cu.CU_STREAM_LEGACY, buffer.device)
    _order(stream, buffer)
    stand_in = _lasting_stand_in(stream)
    return Loan(buffer, device, stand_in, is_complete=stand_in._handle == cu.CU_STREAM_LEGACY or stand_in is stream)


def array_interface(buffer: Buffer) -> dict[str, Any]:
    """`__cuda_array_interface__`. The consumer keeps the buffer object, so the loan lasts as long as that."""
    if buffer.kind == "pinned":  # Libraries would take it for device memory, and skip the host's protocols.
        raise AttributeError("pinned memory is offered to CUDA consumers by allocdom.interop.as_cuda")
    if buffer.dtype.kind == "V":
        raise TypeError(f"the CUDA array interface has no word for {buffer.dtype}: use DLPack")
    device, is_lent = gpu(buffer.device), id(buffer) in _interface_loans
    stream = device.exchange_stream()
    _order(stream, buffer)
    if not is_lent:  # The consumer names no stream, and most use the legacy one.
        _interface_loans[id(buffer)] = Loan(buffer, device, Stream.wrap(cu.CU_STREAM_LEGACY, buffer.device))
        weakref.finalize(buffer, _interface_loans.pop, id(buffer)).atexit = False
    return {
        "version": 3,
        "shape": buffer.shape,
        "strides": None if buffer.c_contiguous else buffer.strides,
        "typestr": buffer.dtype.str,
        "data": (buffer.address if buffer.size else 0, buffer.readonly),
        "stream": stream.handle if stream.busy else None,
    }

"""DLPack tensors as buffers."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName

from allocdom._core.array.layout cimport MAX_DIMS
from allocdom.interop.dlpack_types cimport CPU, CUDA, CUDA_HOST, CUDA_MANAGED, FLAG_READ_ONLY, Legacy, Tensor, Versioned

from allocdom._core.base.loading import load
from allocdom._core.objects.adoption import adopt_strided
from allocdom.interop._dlpack_dtypes import dtype_for

cdef dict KINDS = {CPU: "host", CUDA: "device", CUDA_HOST: "pinned", CUDA_MANAGED: "managed"}


@cython.final
cdef class Borrowed:
    """A consumed capsule. It calls the producer's deleter when it dies."""

    cdef Legacy* legacy
    cdef Versioned* versioned

    def __cinit__(self, capsule):
        if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
            self.versioned = <Versioned*>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
            PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        elif PyCapsule_IsValid(capsule, b"dltensor"):
            self.legacy = <Legacy*>PyCapsule_GetPointer(capsule, b"dltensor")
            PyCapsule_SetName(capsule, b"used_dltensor")
        else:
            raise BufferError("__dlpack__ did not return an unused DLPack capsule")

    def __dealloc__(self):
        if self.legacy and self.legacy.deleter:
            self.legacy.deleter(self.legacy)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)


cdef tuple describe(Tensor* tensor):
    """The address, shape, strides, dtype, kind and device."""
    cdef int axis
    if tensor.device_type not in KINDS:
        raise BufferError(f"DLPack device type {tensor.device_type} is neither the CPU nor CUDA")
    if not 0 <= tensor.ndim <= MAX_DIMS:
        raise BufferError(f"a buffer has at most {MAX_DIMS} dimensions, not {tensor.ndim}")
    dtype = dtype_for(tensor.type_code, tensor.bits, tensor.lanes)
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    strides = tuple([dtype.itemsize * tensor.strides[axis] for axis in range(tensor.ndim)]) if tensor.strides else None
    device = tensor.device_id if tensor.device_type == CUDA else 0
    return <size_t>tensor.data + tensor.byte_offset, shape, strides, dtype, KINDS[tensor.device_type], device


def adopt(domain, source):
    for lazy in ("is_neg", "is_conj"):
        if getattr(source, lazy, bool)():
            raise BufferError(f"this tensor's memory does not hold its values ({lazy}): resolve it first")
    device_type, device = source.__dlpack_device__()
    stream, arguments = None, {}
    if device_type in (CUDA, CUDA_MANAGED):
        stream = load("allocdom.cuda._exchange").gpu(device if device_type == CUDA else 0).exchange_stream()
        arguments["stream"] = stream.handle
    try:
        capsule = source.__dlpack__(max_version=(1, 1), **arguments)
    except TypeError:  # a producer from before version 1
        capsule = source.__dlpack__(**arguments)

    cdef Borrowed borrowed = Borrowed(capsule)
    if borrowed.versioned and borrowed.versioned.major != 1:
        raise BufferError(f"DLPack version {borrowed.versioned.major} is not supported")
    facts = describe(&borrowed.versioned.tensor if borrowed.versioned else &borrowed.legacy.tensor)
    # JAX's arrays are immutable, which its capsules do not say.
    immutable = type(source).__module__.partition(".")[0] in ("jax", "jaxlib")
    readonly = immutable or (borrowed.versioned != NULL and borrowed.versioned.flags & FLAG_READ_ONLY != 0)
    buffer = adopt_strided(domain, *facts, readonly, borrowed)
    if stream is not None:
        stream._follow(buffer)
    return buffer

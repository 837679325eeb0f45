"""Buffers as DLPack tensors."""

from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.memory.places cimport Place, host_place
from allocdom._core.ownership.access cimport check_no_failed_write
from allocdom._core.ownership.allocation cimport place_of
from allocdom._core.ownership.leases cimport new_export
from allocdom._core.ownership.view cimport READONLY, View, check_not_freed, layout_of
from allocdom.interop.dlpack_types cimport (
    CPU, CUDA, CUDA_HOST, CUDA_MANAGED, FLAG_COPIED, FLAG_READ_ONLY, OPENCL, Legacy, Tensor, Versioned,
)

from allocdom._core.base.loading import load
from allocdom._core.memory.backend import parse_device
from allocdom.interop._dlpack_dtypes import type_code


cdef extern from "Python.h":
    bint interpreter_is_running "Py_IsInitialized"() nogil
    bint capsule_is "PyCapsule_IsValid"(PyObject* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer"(PyObject* capsule, const char* name)
    object new_capsule "PyCapsule_New"(void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)

cdef union Managed:
    Legacy legacy
    Versioned versioned

# The device types as which each kind can appear. Pinned memory appears as the CPU's unless asked otherwise,
# because some consumers reject its own type.
cdef dict DEVICE_TYPES = {
    "host": (CPU,), "shared": (CPU,), "pinned": (CPU, CUDA_HOST, CUDA), "managed": (CUDA_MANAGED, CPU, CUDA),
    "device": (CUDA,),
}
cdef tuple HOST = (CPU, 0)
cdef dict type_codes = {}


cdef void let_go(void* managed, void* keeper) noexcept nogil:
    # A consumer may call this on any thread, and after the interpreter has ended.
    if interpreter_is_running():
        with gil:
            Py_DECREF(<object>keeper)
    free(managed)


cdef void delete_legacy(Legacy* managed) noexcept nogil:
    let_go(managed, managed.context)


cdef void delete_versioned(Versioned* managed) noexcept nogil:
    let_go(managed, managed.context)


cdef void destroy_unconsumed(PyObject* capsule) noexcept:
    if capsule_is(capsule, b"dltensor"):
        delete_legacy(<Legacy*>capsule_pointer(capsule, b"dltensor"))
    elif capsule_is(capsule, b"dltensor_versioned"):
        delete_versioned(<Versioned*>capsule_pointer(capsule, b"dltensor_versioned"))


cdef object make_capsule(View view, int code, tuple device, object keeper, bint versioned, bint copied):
    cdef Layout layout = layout_of(view)
    cdef void* data = <void*>layout.data if element_count(&layout) else NULL
    cdef Tensor tensor = Tensor(
        data=data, device_type=device[0], device_id=device[1],
        ndim=layout.ndim, type_code=code, bits=8 * layout.itemsize, lanes=1, shape=NULL, strides=NULL, byte_offset=0,
    )
    cdef Managed* managed = <Managed*>malloc(sizeof(Managed) + 2 * layout.ndim * sizeof(int64_t))
    cdef int axis
    if managed == NULL:
        raise MemoryError
    tensor.shape = <int64_t*>(managed + 1)
    tensor.strides = tensor.shape + layout.ndim
    for axis in range(layout.ndim):
        tensor.shape[axis] = layout.shape[axis]
        tensor.strides[axis] = max(layout.strides[axis], 0) // layout.itemsize
    Py_INCREF(keeper)
    if not versioned:
        managed.legacy = Legacy(tensor, <void*>keeper, delete_legacy)
        return new_capsule(managed, b"dltensor", destroy_unconsumed)
    flags = (FLAG_READ_ONLY if view.flags & READONLY else 0) | (FLAG_COPIED if copied else 0)
    managed.versioned = Versioned(1, 1, <void*>keeper, delete_versioned, flags, tensor)
    return new_capsule(managed, b"dltensor_versioned", destroy_unconsumed)


cdef object obstacle(View view, bint versioned):
    """Why the buffer cannot be exported as it is, or None."""
    cdef Layout layout = layout_of(view)
    cdef int axis
    for axis in range(layout.ndim if element_count(&layout) else 0):
        if layout.shape[axis] > 1 and (layout.strides[axis] < 0 or layout.strides[axis] % layout.itemsize):
            return "its strides are negative, which some consumers abort on, or are not whole elements"
    if view.flags & READONLY and not versioned:
        return "it is read-only, which DLPack before version 1 cannot say"
    return None


cdef int code_for(int dtype) except -1:
    code = type_codes.get(dtype)
    if code is None:
        code = type_codes[dtype] = type_code(descr_of(dtype))
    return code


cdef tuple device_types_of(View buffer):
    """Of another back end's memory, consumers know only what the host can map."""
    cdef Place place = place_of(buffer.allocation)
    if place.backend is None or place.backend.name == "cuda":
        return DEVICE_TYPES[place.kind]
    return (CPU,) if place.host_maps else (OPENCL,)


def device_of(buffer, device_type=None):
    if device_type is None:
        device_type = device_types_of(buffer)[0]
    if device_type == OPENCL:
        return OPENCL, parse_device(buffer.device)[1]
    if device_type == CUDA and CUDA not in device_types_of(buffer):
        raise BufferError(f"{buffer.kind} memory of device {buffer.device!r} is not CUDA's: copy it with to()")
    return device_type, buffer.device if device_type == CUDA else 0


def export(View buffer, stream, max_version, dl_device, copy):
    check_not_freed(buffer, None)
    cdef bint versioned = max_version is not None and max_version[0] >= 1
    cdef int code = code_for(buffer.dtype_id)
    cdef bint is_usual = stream is None and dl_device is None and not copy and place_of(buffer.allocation) is host_place
    if is_usual and obstacle(buffer, versioned) is None:
        keeper = new_export(buffer, not buffer.flags & READONLY, False)
        return make_capsule(buffer, code, HOST, keeper, versioned, False)
    device = device_of(buffer) if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    kind = buffer.kind
    if device[0] == OPENCL:
        raise BufferError("DLPack has no form for OpenCL's shared virtual memory: ask for the CPU, or use to('host')")
    if device[0] in device_types_of(buffer) and device == device_of(buffer, device[0]):
        reason = obstacle(buffer, versioned)
    elif device[0] in (CPU, CUDA):
        kind, reason = "host" if device[0] == CPU else "device", "it is on another device"
    else:
        raise BufferError(f"{kind} memory cannot be exported to DLPack device {device}")
    if device[0] in (CPU, CUDA_HOST) and stream is not None and stream != -1:
        raise BufferError("an export to the CPU takes no stream")
    if reason is not None and copy is False:
        raise BufferError(f"the buffer cannot be exported without a copy: {reason}")
    copied = bool(copy) or reason is not None
    if copied and kind == buffer.kind and (device[0] != CUDA or device[1] == buffer.device):
        buffer = buffer.copy(wait=kind == "device")
    elif copied:
        buffer = buffer.copy(wait=True).to(kind, device=device[1])

    cdef Layout layout
    keepers = []
    # A consumer of managed memory that names no stream may be on either side.
    if device[0] in (CPU, CUDA_HOST) or (device[0] == CUDA_MANAGED and stream is None):
        keepers.append(new_export(buffer, not buffer.flags & READONLY, False))
    if device[0] == CUDA or device[0] == CUDA_MANAGED:
        layout = layout_of(buffer)
        check_no_failed_write(buffer, &layout)
        keepers.append(load("allocdom.cuda._exchange").lend(buffer, -1 if keepers else stream))
    return make_capsule(buffer, code, device, keepers, versioned, copied)

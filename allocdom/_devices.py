"""The list of back ends, and the host's own."""

from typing import Any

from allocdom._core.base.loading import load
from allocdom._core.base.system import cpu_name, describe_memory
from allocdom._core.memory.backend import (
    HOST_BACKEND,
    Backend,
    DeviceInfo,
    backend_named,
    backend_names,
    register_backend,
)
from allocdom._core.memory.places import HOST_KINDS
from allocdom._cpu.variants import simd_variant

__all__ = ["DeviceInfo", "devices"]


class HostBackend(Backend):
    name, title = HOST_BACKEND, "the host"

    def devices(self) -> list[DeviceInfo]:
        return [DeviceInfo(self.name, 0, cpu_name(), *describe_memory(), HOST_KINDS, simd=simd_variant())]

    def open_place(self, kind: str, index: int) -> Any:
        """The place of the kind "host" is always open, so this is asked only for "shared"."""
        return load("allocdom.shared").open_place(kind, index)


backend = HostBackend()

register_backend(HOST_BACKEND, __name__)
register_backend("cuda", "allocdom.cuda", stream_attributes=("__cuda_stream__", "cuda_stream", "ptr"))
register_backend("opencl", "allocdom.opencl", stream_attributes=("int_ptr",))


def devices() -> list[DeviceInfo]:
    """The CPU, then each accelerator. Asking a GPU for its free memory creates its context.

    Examples
    --------
    >>> ad.devices()[0].type
    'cpu'
    """
    return [device for name in backend_names() for device in backend_named(name).devices()]

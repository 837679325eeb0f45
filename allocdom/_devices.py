"""What hardware is there, as the operating system and the driver report it."""

import ctypes
from typing import NamedTuple

from allocdom._core.base.system import cpu_name, describe_memory
from allocdom._core.memory.places import HOST_KINDS
from allocdom._cpu.variants import simd_variant


class DeviceInfo(NamedTuple):
    """The CPU, or one GPU. `index` is what `device=` takes.

    >>> ad.devices()[0].kinds
    ('host', 'shared')
    """

    type: str
    index: int  # type: ignore[assignment]
    name: str
    memory_total: int
    memory_free: int
    kinds: tuple[str, ...]
    compute_capability: tuple[int, int] | None = None
    simd: str | None = None


def _gpu(index: int) -> DeviceInfo:
    from allocdom.cuda._driver import context_of, driver
    from allocdom.cuda._memory import has_safe_managed_memory

    context, name = context_of(index), ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(ctypes.addressof(name), len(name), context.ordinal)
    with context:
        free, total = driver.cuMemGetInfo()
    kinds = ("pinned", "managed", "device") if has_safe_managed_memory(context) else ("pinned", "device")
    return DeviceInfo("cuda", index, name.value.decode(), total, free, kinds, context.compute_capability)


def devices() -> list[DeviceInfo]:
    """The CPU, then each GPU. Asking a GPU for its free memory creates its context.

    >>> ad.devices()[0].type
    'cpu'
    """
    from allocdom import cuda

    total, free = describe_memory()
    return [
        DeviceInfo("cpu", 0, cpu_name(), total, free, HOST_KINDS, simd=simd_variant()),
        *map(_gpu, range(cuda.device_count())),
    ]

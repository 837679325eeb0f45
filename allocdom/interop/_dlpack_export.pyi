from typing import Any

from allocdom._core.objects.buffer import Buffer

def device_of(buffer: Buffer, device_type: int | None = None) -> tuple[int, int]: ...
def export(
    buffer: Buffer,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any: ...

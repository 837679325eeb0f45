"""Raw stream handles: finding another library's, and what the driver says of one."""

from typing import Any

from allocdom.cuda._driver import Context, context_of, driver

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


def refuse_capture(handle: int) -> None:
    if driver.cuStreamIsCapturing(handle):
        raise RuntimeError("this stream is capturing a CUDA graph, and guards cannot see a graph's replays")


def identify(stream: Any) -> tuple[int, int | None]:
    """The handle of another library's stream, and its device if the handle does not tell."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = stream if isinstance(stream, int) else getattr(stream, "cuda_stream", None)
        handle = stream.ptr if handle is None else handle
    device = getattr(stream, "device_index", getattr(stream, "device_id", None))
    return int(handle) or LEGACY_STREAM, device if isinstance(device, int) and device >= 0 else None


def context_of_stream(handle: int, device: int | None) -> Context:
    if handle <= PER_THREAD_STREAM:
        if device is None:
            device = driver.cuCtxGetDevice() if driver.cuCtxGetCurrent() else 0
        return context_of(device)
    refuse_capture(handle)
    own = driver.cuStreamGetCtx(handle)
    driver.cuCtxPushCurrent(own)
    try:
        context = context_of(driver.cuCtxGetDevice())
    finally:
        driver.cuCtxPopCurrent()
    if context.handle != own:
        raise ValueError("this stream belongs to a context other than its device's primary one")
    return context

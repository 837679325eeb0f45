"""Device, managed and pinned memory, streams and kernels on OpenCL. Importing this does not touch a driver."""

from allocdom._core.base.public_names import publish
from allocdom.opencl._backend import Kernel, Stream, allocator, backend
from allocdom.opencl._event import Event

__all__ = ["Event", "Kernel", "Stream", "allocator", "device_count", "is_available"]
publish(__name__)


def device_count() -> int:
    """How many devices the OpenCL drivers report, or 0 without pyopencl. A forked child cannot use them afterwards.

    Examples
    --------
    >>> opencl.device_count() >= 1
    True
    """
    return backend.device_count()


def is_available() -> bool:
    """Whether there is an OpenCL device that allocdom can use. `devices()` tells which.

    Examples
    --------
    >>> opencl.is_available()
    True
    """
    return any(device.kinds for device in backend.devices())

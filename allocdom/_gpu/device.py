"""`Device`: one accelerator, as plans and streams see it. Each back end has a subclass."""

from typing import Any, NamedTuple

from allocdom._core.memory.backend import DeviceInfo


class KernelSource(NamedTuple):
    """A kernel's whole text, its name there, and the compiler's options."""

    source: str
    name: str
    options: tuple[str, ...] = ()


class Device:
    # A subclass sets these limits.
    compute_units: int
    max_group_size: int
    max_shared_bytes: int
    has_float64 = True

    def __init__(self, backend: Any, index: int) -> None:
        self.backend, self.index = backend, index
        self.address_space: object = self  # Devices that have the same one can reach each other's pinned memory.
        self.programs: dict[object, Any] = {}  # the finished plans
        self.idle_streams: list[Any] = []  # for copies that the caller waits for
        self.reports: Any = None
        self.after_all: Any = None  # what `stream_after_all` gives, once it has been asked
        self._kernels: dict[KernelSource, tuple[object, list[int] | None]] = {}

    def describe(self) -> DeviceInfo:
        raise NotImplementedError

    def check_kind(self, kind: str) -> None:
        """Raises if the device has no such memory."""

    def new_source(self, kind: str) -> Any:
        raise NotImplementedError

    def new_stream(self, name: str) -> Any:
        raise NotImplementedError

    def build(self, kernel: KernelSource) -> tuple[object, list[int] | None]:
        """Compiles and loads a kernel. Returns what the stream launches, and its parameters' sizes if known."""
        raise NotImplementedError

    def load(self, kernel: KernelSource) -> tuple[object, list[int] | None]:
        """`build`, once for each kernel."""
        return self._kernels.get(kernel) or self._kernels.setdefault(kernel, self.build(kernel))

    def has_library_for(self, name: str) -> bool:
        """Whether the vendor's libraries can take over an operation that our kernels decline."""
        return False

    def check_pointer(self, kind: str, address: int) -> None:
        """Raises if the memory at the address is known to be of another kind, or on another device."""

    def stream_after_all(self) -> Any:
        """A stream whose markers come after all the work on the device, other libraries' included."""
        raise NotImplementedError

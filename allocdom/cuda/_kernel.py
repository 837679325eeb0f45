"""Kernels compiled with NVRTC."""

import functools
import operator
import struct
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import numpy as np

from allocdom._core.base.typing import AnyStream, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom.cuda._driver import Context, driver
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch, Stream
from allocdom.errors import CudaError, CudaUnavailableError

_INVALID_VALUE = 1
_HELPER_THREADS = 256
_HELPER_BLOCKS = 4096


def compile_cubin(source: str, name: str, options: Sequence[str]) -> tuple[bytes, bytes]:
    """The machine code, and the kernel's name in it."""
    from cuda.bindings import nvrtc

    def call(function: str, *arguments: Any) -> Any:
        status, *results = getattr(nvrtc, function)(*arguments)
        if status:
            details = log() if function == "nvrtcCompileProgram" else ""
            raise CudaError(f"{function} failed with {status.name}\n{details}".strip(), call=function, code=int(status))
        return results[0] if results else None

    def log() -> str:
        text = bytes(call("nvrtcGetProgramLogSize", program))
        call("nvrtcGetProgramLog", program, text)
        return text.rstrip(b"\0").decode(errors="replace")

    try:
        nvrtc.nvrtcVersion()
    except Exception as error:  # The type differs between versions of the bindings.
        raise CudaUnavailableError("NVRTC was not found: install allocdom[cuda12] or allocdom[cuda13]") from error
    program = call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        call("nvrtcAddNameExpression", program, name.encode())
        call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        cubin = bytes(call("nvrtcGetCUBINSize", program))
        call("nvrtcGetCUBIN", program, cubin)
        return cubin, call("nvrtcGetLoweredName", program, name.encode())
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _load(context: Context, source: str, name: str, options: tuple[str, ...]) -> tuple[int, list[int] | None]:
    """The function, and the sizes of its parameters if the driver can tell. Modules are never unloaded."""
    architecture = "--gpu-architecture=sm_{}{}".format(*context.compute_capability)
    cubin, symbol = compile_cubin(source, name, (architecture, *options))
    function = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin), symbol)
    if not driver.cuFuncGetParamInfo:
        return function, None
    sizes: list[int] = []
    while True:
        try:
            sizes.append(driver.cuFuncGetParamInfo(function, len(sizes))[1])
        except CudaError as error:
            if error.code != _INVALID_VALUE:
                raise
            return function, sizes


def _dimensions(value: int | Sequence[int], what: str) -> list[int]:
    lengths = [operator.index(n) for n in (value if isinstance(value, Sequence) else [value])]
    if not 1 <= len(lengths) <= 3 or min(lengths) < 1:
        raise ValueError(f"{what} must be one to three positive ints, not {value!r}")
    return [*lengths, 1, 1][:3]


def _parameter(argument: object) -> bytes:
    if isinstance(argument, Buffer | Region):
        return struct.pack("Q", argument.address)
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, bytes):
        return argument
    raise TypeError(
        f"a kernel takes buffers, NumPy scalars such as np.int32(5), and bytes, not {type(argument).__name__}"
    )


class Kernel:
    """The `__global__` function `name` in CUDA C++ `source`. It is compiled for each GPU at its first launch.

    >>> number = cuda.Kernel("__global__ void number(int *x) { x[threadIdx.x] = threadIdx.x; }", "number")
    >>> out = dom.empty(3, "i4", kind="device")
    >>> number(1, 3, out, stream=cuda.Stream(), write=[out])
    >>> out.numpy().tolist()
    [0, 1, 2]
    """

    def __init__(self, source: str, name: str, options: Iterable[str] = ()) -> None:
        self.source = source
        self.name = name
        self.options = (options,) if isinstance(options, str) else tuple(options)

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: object,
        stream: AnyStream,
        read: Iterable[Buffer] = (),
        write: Iterable[Buffer] = (),
        shared_bytes: int = 0,
        wait: Wait = False,
    ) -> None:
        """Queues a launch. Buffers are passed as pointers, and each must be listed in `read` or `write`."""
        read, write = list(read), list(write)
        for position, argument in enumerate(args):
            if isinstance(argument, Buffer) and not any(argument is declared for declared in read + write):
                raise ValueError(f"argument {position} of {self.name} is a buffer: list it in read= or write=")
        shape = [*_dimensions(grid, "grid"), *_dimensions(block, "block"), shared_bytes]
        parameters = [_parameter(argument) for argument in args]
        Stream.wrap(stream).enqueue(lambda launch: self._launch(launch, shape, parameters), None, read, write, wait)

    def _launch(self, launch: Launch, shape: list[int], parameters: list[bytes]) -> None:
        function, sizes = _load(launch.stream.context, self.source, self.name, self.options)
        given = [len(parameter) for parameter in parameters]
        if sizes is not None and sizes != given:
            raise TypeError(f"{self.name} takes parameters of {sizes} bytes, but the arguments have {given}")
        values = np.frombuffer(b"".join(parameters), np.uint8)
        pointers = values.ctypes.data + np.cumsum([0, *given])
        driver.cuLaunchKernel(function, *shape, launch.stream.handle, pointers.tobytes(), None)


@functools.cache
def _helper(name: str, defines: tuple[tuple[str, object], ...]) -> Kernel:
    source = resources.files(__package__).joinpath("helpers.cu").read_text()
    return Kernel(source, name, [f"-D{macro}={value}" for macro, value in defines])


def launch_helper(launch: Launch, name: str, items: int, *arguments: object, **defines: object) -> None:
    """Runs a kernel of helpers.cu. Plain ints are passed as 64 bits."""
    parameters = [_parameter(np.int64(a) if isinstance(a, int) else a) for a in arguments]
    blocks = min(-(-items // _HELPER_THREADS), _HELPER_BLOCKS)
    _helper(name, tuple(defines.items()))._launch(launch, [blocks, 1, 1, _HELPER_THREADS, 1, 1, 0], parameters)

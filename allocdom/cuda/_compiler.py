"""Compiles kernels with NVRTC, and loads them."""

import functools
from collections.abc import Sequence
from typing import Any

from allocdom._gpu.device import KernelSource
from allocdom._gpu.kernel_cache import cached_binary
from allocdom.cuda import _constants as cu
from allocdom.cuda._driver import Context, driver
from allocdom.cuda._stream import LoadedKernel
from allocdom.errors import CudaError, CudaUnavailableError


@functools.cache
def _compiler_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:  # The type differs between versions of the bindings.
        raise CudaUnavailableError("NVRTC was not found: install allocdom[cuda12] or allocdom[cuda13]") from error
    return major, minor


@functools.cache
def _toolkit_headers() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = [find_nvidia_header_directory(library) for library in ("cudart", "cccl")]
    return [f"--include-path={folder}" for folder in folders if folder]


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

    _compiler_version()
    options = [*options, *(_toolkit_headers() if "include" in source else [])]
    program = call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        call("nvrtcAddNameExpression", program, name.encode())
        call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        cubin = bytes(call("nvrtcGetCUBINSize", program))
        call("nvrtcGetCUBIN", program, cubin)
        return cubin, call("nvrtcGetLoweredName", program, name.encode())
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _parameter_sizes(function: int) -> list[int] | None:
    if not driver.cuFuncGetParamInfo:
        return None
    sizes: list[int] = []
    while True:
        try:
            sizes.append(driver.cuFuncGetParamInfo(function, len(sizes))[1])
        except CudaError as error:
            if error.code != cu.CUDA_ERROR_INVALID_VALUE:
                raise
            return sizes


def load_kernel(context: Context, kernel: KernelSource) -> tuple[LoadedKernel, list[int] | None]:
    """The function, and the sizes of its parameters if the driver can tell. Modules are never unloaded."""
    options = "--gpu-architecture=sm_{}{}".format(*context.compute_capability), *kernel.options

    def build() -> bytes:
        cubin, symbol = compile_cubin(kernel.source, kernel.name, options)
        return symbol + b"\0" + cubin

    may_go_stale = "#include" in kernel.source.replace(" ", "") or any("include" in option for option in options)
    binary = build() if may_go_stale else cached_binary(("cuda", _compiler_version(), options, kernel), build)
    symbol, _, cubin = binary.partition(b"\0")
    with context:
        function = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin), symbol)
        return LoadedKernel(function), _parameter_sizes(function)

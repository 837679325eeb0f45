"""pyopencl, which is imported at first use, and its errors as ours."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from allocdom._core.base.loading import load
from allocdom.errors import OpenCLError, OpenCLUnavailableError

# pyopencl takes an address only as the place of a Python buffer. This one spans them all, and is never read.
_ADDRESSES = memoryview((ctypes.c_char * sys.maxsize).from_address(0))


@functools.cache
def _import() -> tuple[Any, int]:
    try:
        return load("pyopencl"), os.getpid()
    except ImportError as error:
        raise OpenCLUnavailableError("OpenCL needs pyopencl: install allocdom[opencl]") from error


def is_forked() -> bool:
    """A driver's threads do not survive a fork, so a child that called it would wait for ever."""
    return _import()[1] != os.getpid()


def pyopencl() -> Any:
    if is_forked():
        raise OpenCLUnavailableError("OpenCL was in use before this process was forked: start it with 'spawn'")
    return _import()[0]


def translating_errors[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        cl = pyopencl()
        try:
            return function(*args, **kwargs)
        except cl.Error as error:
            raise OpenCLError(str(error), call=error.routine, code=error.code) from None

    return call


def pointer(address: int, nbytes: int = 1) -> Any:
    return pyopencl().SVM(_ADDRESSES[address : address + nbytes])


def lent_pointer(block: Any) -> Any:
    """It keeps the block alive."""
    memory = (ctypes.c_char * block.size).from_address(block.ptr)
    memory.block = block
    return pyopencl().SVM(memory)


def native_devices() -> list[Any]:
    """The devices of all drivers, in the order in which `device=` numbers them."""
    return _list_devices(pyopencl())


@functools.cache
def _list_devices(cl: Any) -> list[Any]:
    try:
        return [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise OpenCLUnavailableError(
            f"no OpenCL driver was found ({error}). Install your GPU's, or PoCL for the CPU."
        ) from None

"""Sets a compiled kernel's arguments, and launches it."""

import contextlib
import threading
from typing import Any

from allocdom.opencl._runtime import pointer, pyopencl


class CompiledKernel:
    """A kernel's arguments are part of its state, so one thread at a time sets them and launches it."""

    def __init__(self, native: Any) -> None:
        cl = pyopencl()
        self._native, self._lock = native, threading.RLock()
        self._arguments: list[int | bytes | None] = [None] * native.num_args
        self._spaces: list[int | None] = [None] * native.num_args
        with contextlib.suppress(cl.Error):  # A driver need not know these for a program from the cache.
            self._spaces = [
                native.get_arg_info(position, cl.kernel_arg_info.ADDRESS_QUALIFIER)
                for position in range(native.num_args)
            ]

    def launch(self, queue: Any, groups: Any, group_size: Any, shared_bytes: int, arguments: list[int | bytes]) -> None:
        """An int is an address. With `shared_bytes`, the last parameter gets that much local memory."""
        cl = pyopencl()
        if (count := len(arguments) + bool(shared_bytes)) != len(self._arguments):
            raise TypeError(f"{self._native.function_name} takes {len(self._arguments)} arguments, not {count}")
        spaces = cl.kernel_arg_address_qualifier
        with self._lock:
            for position, argument in enumerate(arguments):
                if argument == self._arguments[position] and isinstance(argument, bytes):
                    continue  # Setting a value takes pyopencl longer than the launch does.
                if isinstance(argument, bytes):
                    self._set(position, argument, spaces.PRIVATE)
                else:
                    self._set(position, pointer(argument) if argument else None, spaces.GLOBAL, spaces.CONSTANT)
                self._arguments[position] = argument
            if shared_bytes:
                self._set(len(arguments), cl.LocalMemory(shared_bytes), spaces.LOCAL)
            cl.enqueue_nd_range_kernel(queue, self._native, groups, group_size, g_times_l=True)

    def _set(self, position: int, value: object, *spaces: int) -> None:
        """A driver would take eight bytes for a pointer, and crash."""
        if self._spaces[position] not in (None, *spaces):
            wanted = pyopencl().kernel_arg_address_qualifier.to_string(self._spaces[position])
            what = {"PRIVATE": "a NumPy scalar", "LOCAL": "left out, for shared_bytes="}.get(wanted, "a buffer")
            raise TypeError(f"argument {position} of {self._native.function_name} must be {what}")
        self._native.set_arg(position, value)

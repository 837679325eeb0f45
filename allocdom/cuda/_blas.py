"""What the GPU routines share: library handles, and operands in the form that the libraries take."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from allocdom.cuda._copies import copy_region, fill_by_memset, packed_copy
from allocdom.cuda._driver import library_function
from allocdom.cuda._kernel import launch_helper
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch
from allocdom.errors import CudaError
from allocdom.linalg._failures import nonfinite_error

LOWER, UPPER = 0, 1
PLAIN, TRANSPOSED, ADJOINT = 0, 1, 2

_LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_INT_MAX = 2**31 - 1

# By device and library. Launches hold one lock, so no two threads use a handle at once.
_handles: dict[tuple[int, str], int] = {}


class Routine:
    """One linear algebra operation that is being launched."""

    def __init__(self, launch: Launch, name: str, options: dict[str, Any]) -> None:
        self.launch, self.name, self.dtype = launch, name, options["dtype"]
        if self.dtype.char not in _LETTERS:
            raise TypeError(f"{name} on a CUDA stream takes float32, float64 and their complex types, not {self.dtype}")
        self.parts = 2 if self.dtype.kind == "c" else 1
        self._bound: set[str] = set()
        self._flag: Region | None = None

    def call(self, pattern: str, *arguments: object) -> Any:
        library, suffix = ("cublas", "_v2") if pattern.startswith("cublas") else ("cusolverDn", "")
        key = self.launch.stream.device, library
        if key not in _handles:
            _handles[key] = library_function(f"{library}Create{suffix}")()
        if library not in self._bound:
            library_function(f"{library}SetStream{suffix}")(_handles[key], self.launch.stream.handle)
            self._bound.add(library)
        return library_function(pattern, _LETTERS[self.dtype.char])(_handles[key], *arguments)

    def helper(self, kernel: str, items: int, *arguments: object) -> None:
        real = "float" if self.dtype.char in "fF" else "double"
        launch_helper(self.launch, kernel, items, *arguments, REAL=real, PARTS=self.parts)

    def scalar(self, real: float, imaginary: float = 0) -> bytes:
        return np.array(complex(real, imaginary) if self.parts == 2 else real, self.dtype).tobytes()

    def is_usable(self, region: Region) -> bool:
        """The libraries want complex numbers aligned whole, and would be slow on pinned memory."""
        aligned = all(n % self.dtype.itemsize == 0 for n in (region.address, *region.strides))
        return aligned and region.dtype == self.dtype and region.kind in ("device", "managed")

    def packed(self, region: Region, private: bool = False) -> Region:
        """The same values, packed by rows. With `private`, always a copy."""
        if not private and self.is_usable(region) and region.packed:
            return region
        return packed_copy(self.launch, region, self.dtype)

    def pointers(self, matrices: Region) -> int:
        """The address of an array that points to each matrix of a packed batch."""
        count = math.prod(matrices.shape[:-2])
        table = self.launch.scratch(count, np.uint64)
        self.helper("point_to_each", count, table, matrices, matrices.nbytes // count, count)
        return table.address

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Region:
        region = self.launch.scratch(shape, dtype)
        fill_by_memset(self.launch, region, bytes(4))
        return region

    def check_finite(self, packed: Region) -> None:
        if self._flag is None:
            # The kernel writes pinned memory only if it has something to report, so nothing is copied back.
            self._flag = self.launch.scratch((), np.int32, "pinned")
            self._flag.array()[...] = 0
        if packed.size:
            self.helper("flag_nonfinite", packed.size * self.parts, self._flag, packed, packed.size * self.parts)

    def report(self, codes: Region | None = None, error: Callable[[str, Any], Exception] | None = None) -> None:
        """Has any failure raised when the work is seen to end, so that nobody waits for it now."""
        flag, name = self._flag, self.name
        seen = None
        if codes is not None:
            seen = self.launch.scratch(codes.shape, np.int32, "pinned")
            copy_region(self.launch, seen, codes)

        def finisher() -> None:
            if flag is not None and flag.array():
                raise nonfinite_error(name)
            if seen is not None and error is not None and seen.array().any():
                if (code := int(seen.array().min())) < 0:
                    raise CudaError(f"{name}: the library refused its argument {-code}", call=name, code=code)
                raise error(name, seen.array().copy())

        self.launch.finisher = finisher


def leading_dimension(matrices: Region) -> int | None:
    """The distance between rows in elements, if rows are contiguous and BLAS can index them."""
    (rows, columns), (row, column) = matrices.shape[-2:], matrices.strides[-2:]
    size = matrices.dtype.itemsize
    distance = row // size if rows > 1 else max(columns, 1)
    return distance if (column == size or columns <= 1) and max(columns, 1) <= distance <= _INT_MAX else None


def batch_step(matrices: Region) -> int | None:
    """The distance between matrices in elements, if it is the same all through the batch and not negative."""
    axes = [(n, s) for n, s in zip(matrices.shape[:-2], matrices.strides[:-2], strict=True) if n > 1]
    step = axes[-1][1] if axes else 0
    even = all(outer[1] == inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
    return step // matrices.dtype.itemsize if even and step >= 0 else None

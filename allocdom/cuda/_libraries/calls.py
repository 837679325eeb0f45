"""What the planners of cuBLAS and cuSOLVER calls share. The libraries are column-major."""

import functools
import math
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from allocdom._gpu.plan import KernelSource, Plan
from allocdom._gpu.region import Region
from allocdom.cuda._bindings import LibraryFunction, library_function
from allocdom.cuda._driver import Context
from allocdom.cuda._stream import LibraryStep

Options = dict[str, Any]

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_THREADS, _LANES, _MOST_BLOCKS = 256, 32, 1 << 16  # The first two are as in helpers.cu.
INT_MAX = 2**31 - 1


@functools.cache
def helper_source(dtype: np.dtype[Any]) -> str:
    real, parts = "float" if dtype.char in "fF" else "double", 2 if dtype.kind == "c" else 1
    text = resources.files(__package__).joinpath("helpers.cu").read_text()
    return f"#define REAL {real}\n#define PARTS {parts}\n{text}"


@functools.cache
def _planning_handle(context: Context) -> int:
    """It is only asked for sizes, and never given work."""
    handle: int = context.request(library_function("cusolverDn.create"))
    return handle


def count_of(matrices: Region) -> int:
    return math.prod(matrices.shape[:-2])


def each(region: Region, count: int) -> Iterator[Region]:
    """The start of each of the equal parts of a packed region."""
    return (region.shifted(i * (region.nbytes // count)) for i in range(count))


class Library:
    """Adds calls of the libraries, and of helpers.cu, to a plan. Matrices are packed unless it says otherwise."""

    def __init__(self, plan: Plan, options: Options, batch: tuple[int, ...], raises: bool) -> None:
        """With `raises`, the matrices' codes go into the plan's report."""
        self.plan, self.dtype, self.batch, self.count = plan, plan.dtype, batch, math.prod(batch)
        self.is_complex = self.dtype.kind == "c"
        self._checks_finite, self._raises = bool(options.get("check_finite")), raises
        self._report = plan.report(batch if raises else ()) if raises or self._checks_finite else None

    def _function(self, pattern: str) -> LibraryFunction:
        """`?` in the function's name stands for the dtype's letter."""
        return library_function(pattern.replace("?", _LETTERS[self.dtype.char]))

    def call(self, pattern: str, *arguments: Region | int | bytes | None) -> None:
        """The stream's handle goes before the arguments."""
        self.plan.steps.append(LibraryStep(self._function(pattern), *arguments))

    def buffer_size(self, pattern: str, *arguments: int) -> Any:
        """What a function of cuSOLVER asks for. Pointers among the arguments may be 0."""
        context = self.plan.device.context  # type: ignore[attr-defined]
        return context.request(self._function(f"{pattern}_buffer_size"), _planning_handle(context), *arguments)

    def workspace(self, pattern: str, *arguments: int) -> tuple[Region, int]:
        """The room that a function of cuSOLVER asks for, and its length."""
        length = max(self.buffer_size(pattern, *arguments), 1)
        return self.plan.scratch(length, self.dtype), length

    def helper(self, name: str, threads: int, *arguments: object) -> None:
        blocks = min(-(-threads // _THREADS), _MOST_BLOCKS)
        if blocks:
            self.plan.launch(KernelSource(helper_source(self.dtype), name), blocks, _THREADS, *arguments)

    def scalar(self, real: float, imaginary: float = 0) -> bytes:
        return np.array(complex(real, imaginary) if self.is_complex else real, self.dtype).tobytes()

    def by_columns(self, matrices: Region) -> Region:
        """A copy to work in: the packed transposes."""
        return self.plan.packed(matrices.mT, self.dtype, private=True)

    def pointers(self, matrices: Region) -> Region:
        table = self.plan.scratch(self.count, np.uint64)
        self.helper("point_to_each", self.count, table, matrices, matrices.nbytes // self.count, self.count)
        return table

    def new_codes(self) -> Region:
        return self.plan.scratch(self.batch, np.int32)

    def check_finite(self, values: Region) -> None:
        if self._checks_finite:
            reals = values.size * (1 + self.is_complex)
            self.helper("flag_nonfinite", -(-reals // 8), self._report, values, reals)

    def check_diagonals(self, codes: Region, matrices: Region, has_codes: bool) -> None:
        """`has_codes` is for Cholesky factors, whose diagonals must also be finite."""
        report, n = self._report if self._raises else None, matrices.shape[-1]
        self.helper("check_diagonals", self.count * _THREADS, codes, report, matrices, n, self.count, has_codes)

    def report_failures(self, codes: Region, code: int) -> None:
        self.helper("report_failures", self.count, self._report, codes, self.count, code)

    def keep_band(self, matrices: Region, below: int, above: int, codes: Region | None = None, mirror: int = 0) -> None:
        *_, rows, columns = matrices.shape
        nan = self.dtype.type(np.nan).real
        threads = self.count * rows * _LANES
        self.helper("keep_band", threads, matrices, codes, rows, columns, self.count, below, above, mirror, nan)

    def fix_signs(self, vectors: Region, partners: Region | None = None) -> None:
        *_, rows, length = vectors.shape
        partner_shape = (0, 0) if partners is None else partners.shape[-2:]
        self.helper(
            "fix_signs", self.count * rows * _THREADS, vectors, rows, length, self.count, partners, *partner_shape
        )


def is_library_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.char in _LETTERS

"""What a buffer's `flags` and `flat` give."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from allocdom._core.base.typing import Array
from allocdom._core.numpy.guarded import Guarded

_SHORT_NAMES = {"C": "c_contiguous", "CONTIGUOUS": "c_contiguous", "F": "f_contiguous", "W": "writeable"}


@dataclasses.dataclass(frozen=True)
class Flags:
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool
    aligned: bool = True

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    def __getitem__(self, name: str) -> bool:
        return bool(vars(self)[_SHORT_NAMES.get(name, name.lower())])


def _read_flat(array: Array, index: Any) -> Any:
    return array.flat[index]


def _write_flat(array: Array, index: Any, value: Any) -> None:
    array.flat[index] = value


@functools.cache
def _guarded(writes: bool) -> Guarded:
    # NumPy's flat assignment does not look for overlap, so the value is copied.
    return Guarded(_write_flat, writes_first=True) if writes else Guarded(_read_flat, copy=False)


class Flat:
    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def __len__(self) -> int:
        return int(self._buffer.size)

    def __iter__(self) -> Iterator[Any]:
        yield from self._buffer.ravel()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._buffer.ravel().__array__(dtype, copy)

    def __getitem__(self, index: Any) -> Any:
        found = _guarded(False)(self._buffer, index)
        return found if found.ndim else found[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        _guarded(True)(self._buffer, index, value)

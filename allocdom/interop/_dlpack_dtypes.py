"""DLPack's names for dtypes."""

from typing import Any

import numpy as np

_BY_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BY_NAME = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_NUMPY_TYPES = {(_BY_KIND[d.kind], 8 * d.itemsize): d for d in map(np.dtype, "?bBhHiIlLefdFD")}


def type_code(dtype: np.dtype[Any]) -> int:
    if dtype.char in "gG":
        raise BufferError(f"DLPack has no word for {dtype}")
    return _BY_NAME[dtype.name] if dtype.isbuiltin == 2 else _BY_KIND[dtype.kind]


def dtype_for(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    if lanes == 1 and (code, bits) in _NUMPY_TYPES:
        return _NUMPY_TYPES[code, bits]
    for name, known in _BY_NAME.items():
        if (known, 16 if name == "bfloat16" else 8, 1) == (code, bits, lanes):
            try:
                import ml_dtypes
            except ImportError:
                raise BufferError(f"adopting {name} needs the ml_dtypes package") from None
            dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
            return dtype
    raise BufferError(f"no dtype matches DLPack's type {code} with {bits} bits and {lanes} lanes")

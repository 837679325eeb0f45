"""SciPy's own routines, through the gate. SciPy is imported when the first of them is asked for."""

import functools
from typing import Any

import numpy as np

from allocdom._core.base.loading import load
from allocdom._core.numpy.guarded import Guarded

# Their results' lengths are all among their operands', so a stream can know them in advance.
_REHEARSED = {
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "norm",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
}


@functools.cache
def through_scipy(name: str) -> Any:
    module = np.linalg if name == "slogdet" else load("scipy.linalg")
    if name not in module.__all__:
        raise AttributeError(f"module 'allocdom.linalg' has no attribute {name!r}")
    member = getattr(module, name)
    return (
        Guarded(member, rehearsed=name in _REHEARSED) if callable(member) and not isinstance(member, type) else member
    )

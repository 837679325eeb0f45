"""Names for the annotations in the stubs."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Size: TypeAlias = SupportsIndex | str
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Wait: TypeAlias = bool | float
AnyStream: TypeAlias = object  # ours, or one of torch, CuPy or cuda.core

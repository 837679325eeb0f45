"""Names for the annotations in the stubs."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from numpy.typing import NDArray

type Array = NDArray[Any]
type Size = SupportsIndex | str
type Shape = SupportsIndex | Sequence[SupportsIndex]
type Wait = bool | float
type AnyStream = object  # ours, or one that an accelerator's back end can wrap

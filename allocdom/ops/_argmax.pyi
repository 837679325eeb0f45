from typing import Any

from numpy.typing import ArrayLike

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.types import AnyStream, Array, Wait

def argmax(
    a: ArrayLike,
    axis: int | None = None,
    out: Buffer | Array | None = None,
    *,
    keepdims: bool = False,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

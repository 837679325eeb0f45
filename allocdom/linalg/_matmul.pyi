from typing import Any

from numpy.typing import ArrayLike

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.types import AnyStream, Array, Wait

def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: Buffer | Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

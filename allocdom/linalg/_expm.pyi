from typing import Any

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def expm(
    A: ArrayLike,
    *,
    out: Buffer | Array | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

from numpy.typing import ArrayLike

from allocdom._core.buffer import Buffer
from allocdom._core.types import AnyStream, Array, Wait

def copy(dst: Buffer | Array, src: ArrayLike, *, stream: AnyStream = None, wait: Wait = False) -> None: ...

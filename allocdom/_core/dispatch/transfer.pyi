from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer

def copy(dst: Buffer | Array, src: ArrayLike, *, stream: AnyStream = None, wait: Wait = False) -> None: ...

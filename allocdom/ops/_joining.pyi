from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def concatenate(
    arrays: Iterable[ArrayLike],
    axis: int | None = 0,
    out: Buffer | Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def split(
    ary: ArrayLike,
    indices_or_sections: int | Sequence[int],
    axis: int = 0,
    *,
    out: Sequence[Buffer | Array] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> list[Any]: ...

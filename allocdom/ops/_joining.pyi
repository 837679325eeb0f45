from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.types import AnyStream, Array, Wait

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

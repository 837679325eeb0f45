from collections.abc import Iterable, Sequence

from numpy.typing import DTypeLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def concatenate[R: (Array, Buffer)](
    arrays: Iterable[Operand[R]],
    axis: int | None = 0,
    out: Output[R] | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def split[R: (Array, Buffer)](
    ary: Operand[R],
    indices_or_sections: int | Sequence[int],
    axis: int = 0,
    *,
    out: Sequence[Output[R]] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> list[R]: ...

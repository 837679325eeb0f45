from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def argmax[R: (Array, Buffer)](
    a: Operand[R],
    axis: int | None = None,
    out: Output[R] | None = None,
    *,
    keepdims: bool = False,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

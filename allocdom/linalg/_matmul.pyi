from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def matmul[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    out: Output[R] | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

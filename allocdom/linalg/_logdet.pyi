from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def cho_logdet[R: (Array, Buffer)](
    c_and_lower: tuple[Operand[R], bool] | Operand[R],
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def cholesky[R: (Array, Buffer)](
    a: Operand[R],
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def cholesky_ex[R: (Array, Buffer)](
    a: Operand[R],
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R]: ...
def cho_factor[R: (Array, Buffer)](
    a: Operand[R],
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, bool]: ...

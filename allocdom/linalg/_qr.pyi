from typing import Any, Literal, overload

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand

@overload
def qr[R: (Array, Buffer)](
    a: Operand[R],
    overwrite_a: bool = False,
    lwork: int | None = ...,
    mode: Literal["full", "qr", "economic", "r"] = "full",
    pivoting: bool = False,
    check_finite: bool = True,
    *,
    out: tuple[Any, ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, ...]: ...
@overload
def qr[R: (Array, Buffer)](
    a: Operand[R],
    overwrite_a: bool = False,
    lwork: int | None = ...,
    mode: Literal["full", "qr", "economic", "r", "raw"] = "full",
    pivoting: bool = False,
    check_finite: bool = True,
    *,
    out: tuple[Any, ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[Any, ...]: ...

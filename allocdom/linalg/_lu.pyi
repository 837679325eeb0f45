from typing import NamedTuple, type_check_only

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

@type_check_only
class SignAndLog[R](NamedTuple):
    sign: R
    logabsdet: R

def lu_factor[R: (Array, Buffer)](
    a: Operand[R],
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: tuple[Output[R], Output[R]] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R]: ...
def det[R: (Array, Buffer)](
    a: Operand[R],
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def slogdet[R: (Array, Buffer)](
    a: Operand[R],
    *,
    out: tuple[Output[R], Output[R]] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> SignAndLog[R]: ...

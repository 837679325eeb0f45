from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def add[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    out: Output[R] | None = None,
    *,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def subtract[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    out: Output[R] | None = None,
    *,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def multiply[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    out: Output[R] | None = None,
    *,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def divide[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    out: Output[R] | None = None,
    *,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

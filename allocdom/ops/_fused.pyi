from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

def relu[R: (Array, Buffer)](
    x: Operand[R],
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def silu[R: (Array, Buffer)](
    x: Operand[R],
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def gelu[R: (Array, Buffer)](
    x: Operand[R],
    approximate: str | bool = "none",
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def softmax[R: (Array, Buffer)](
    x: Operand[R],
    axis: int = -1,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def layer_norm[R: (Array, Buffer)](
    x: Operand[R],
    weight: Operand[R] | None,
    bias: Operand[R] | None = None,
    eps: float = 1e-5,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def rms_norm[R: (Array, Buffer)](
    x: Operand[R],
    weight: Operand[R] | None,
    eps: float = 1e-6,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

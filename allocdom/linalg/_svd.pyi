from typing import Any, Literal, overload

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

@overload
def svd[R: (Array, Buffer)](
    a: Operand[R],
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: Literal["gesdd", "gesvd"] = "gesdd",
    *,
    out: Output[R] | tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R, R]: ...
@overload
def svd[R: (Array, Buffer)](
    a: Operand[R],
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: Literal["gesdd", "gesvd"] = "gesdd",
    *,
    out: Output[R] | tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def svdvals[R: (Array, Buffer)](
    a: Operand[R],
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
def polar[R: (Array, Buffer)](
    a: Operand[R],
    side: Literal["right", "left"] = "right",
    *,
    out: tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R]: ...
@overload
def pinv[R: (Array, Buffer)](
    a: Operand[R],
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: Literal[False] = False,
    check_finite: bool = True,
    out: Output[R] | tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...
@overload
def pinv[R: (Array, Buffer)](
    a: Operand[R],
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
    out: Output[R] | tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def lstsq[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R],
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Literal["gelsd", "gelss", "gelsy"] | None = None,
    *,
    out: tuple[Output[R], ...] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R, R, R]: ...

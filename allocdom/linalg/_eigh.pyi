from collections.abc import Iterable
from typing import Any, Literal, overload

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.operand_types import Maker, Operand, Output

@overload
def eigh[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R] | None = None,
    *,
    lower: bool = True,
    eigvals_only: Literal[False] = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: Literal[1, 2, 3] = 1,
    check_finite: bool = True,
    subset_by_index: Iterable[int] | None = None,
    subset_by_value: Iterable[float] | None = None,
    driver: Literal["ev", "evd", "evr", "evx", "gv", "gvd", "gvx"] | None = None,
    out: Output[R] | tuple[Output[R], Output[R]] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[R, R]: ...
@overload
def eigh[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R] | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: Literal[1, 2, 3] = 1,
    check_finite: bool = True,
    subset_by_index: Iterable[int] | None = None,
    subset_by_value: Iterable[float] | None = None,
    driver: Literal["ev", "evd", "evr", "evx", "gv", "gvd", "gvx"] | None = None,
    out: Output[R] | tuple[Output[R], Output[R]] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def eigvalsh[R: (Array, Buffer)](
    a: Operand[R],
    b: Operand[R] | None = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: Literal[1, 2, 3] = 1,
    check_finite: bool = True,
    subset_by_index: Iterable[int] | None = None,
    subset_by_value: Iterable[float] | None = None,
    driver: Literal["ev", "evd", "evr", "evx", "gv", "gvd", "gvx"] | None = None,
    out: Output[R] | None = None,
    domain: Maker[R] | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> R: ...

from typing import Any, Literal

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Wait
from allocdom._core.objects.domain import Domain

def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = ...,
    mode: Literal["full", "qr", "economic", "r", "raw"] = "full",
    pivoting: bool = False,
    check_finite: bool = True,
    *,
    out: tuple[Any, ...] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[Any, ...]: ...

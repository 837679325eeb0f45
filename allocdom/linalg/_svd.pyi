from typing import Any, Literal

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: Literal["gesdd", "gesvd"] = "gesdd",
    *,
    out: Buffer | Array | tuple[Buffer | Array, ...] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def svdvals(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Buffer | Array | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def polar(
    a: ArrayLike,
    side: Literal["right", "left"] = "right",
    *,
    out: tuple[Buffer | Array, ...] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[Any, Any]: ...
def pinv(
    a: ArrayLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
    out: Buffer | Array | tuple[Buffer | Array, ...] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Literal["gelsd", "gelss", "gelsy"] | None = None,
    *,
    out: tuple[Buffer | Array, ...] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> tuple[Any, Any, Any, Any]: ...

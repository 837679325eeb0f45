from typing import Any

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: tuple[Buffer | Array, Buffer | Array] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def det(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Buffer | Array | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def slogdet(
    a: ArrayLike,
    *,
    out: tuple[Buffer | Array, Buffer | Array] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

from collections.abc import Iterable
from typing import Any, Literal

from numpy.typing import ArrayLike

from allocdom._core.base.typing import AnyStream, Array, Wait
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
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
    out: Buffer | Array | tuple[Buffer | Array, Buffer | Array] | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def eigvalsh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: Literal[1, 2, 3] = 1,
    check_finite: bool = True,
    subset_by_index: Iterable[int] | None = None,
    subset_by_value: Iterable[float] | None = None,
    driver: Literal["ev", "evd", "evr", "evx", "gv", "gvd", "gvx"] | None = None,
    out: Buffer | Array | None = None,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

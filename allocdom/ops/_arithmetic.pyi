from typing import Any

from numpy.typing import ArrayLike

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.types import AnyStream, Array, Wait

def add(
    a: ArrayLike,
    b: ArrayLike,
    out: Buffer | Array | None = None,
    *,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def subtract(
    a: ArrayLike,
    b: ArrayLike,
    out: Buffer | Array | None = None,
    *,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def multiply(
    a: ArrayLike,
    b: ArrayLike,
    out: Buffer | Array | None = None,
    *,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...
def divide(
    a: ArrayLike,
    b: ArrayLike,
    out: Buffer | Array | None = None,
    *,
    domain: Domain | None = None,
    stream: AnyStream = None,
    wait: Wait = False,
) -> Any: ...

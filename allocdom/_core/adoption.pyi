from collections.abc import Callable

from numpy.typing import DTypeLike

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain
from allocdom._core.types import Shape

adopters: list[Callable[[Domain, object], Buffer | None]]

def adopt_strided(
    owner: Domain,
    address: int,
    shape: Shape,
    strides: Shape | None,
    dtype: DTypeLike,
    kind: str,
    device: int,
    readonly: bool,
    keeper: object,
) -> Buffer: ...
def start_of_allocation(buffer: Buffer) -> tuple[int, int]: ...

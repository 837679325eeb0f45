from collections.abc import Callable

from numpy.typing import DTypeLike

from allocdom._core.base.typing import Shape
from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

adopters: list[Callable[[Domain, object], Buffer | None]]

def adopt_strided(
    owner: Domain,
    address: int,
    shape: Shape,
    strides: Shape | None,
    dtype: DTypeLike,
    kind: str,
    device: int | str,
    readonly: bool,
    keeper: object,
) -> Buffer: ...
def start_of_allocation(buffer: Buffer) -> tuple[int, int]: ...

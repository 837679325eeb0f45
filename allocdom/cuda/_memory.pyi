from collections.abc import Callable
from typing import final

from allocdom.cuda._driver import Context

@final
class CudaPlace:
    def __init__(
        self, kind: str, device: int, copier: Callable[..., None], locator: Callable[[int], tuple[str, int]]
    ) -> None: ...

def has_safe_managed_memory(context: Context) -> bool: ...

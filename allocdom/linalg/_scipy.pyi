from collections.abc import Callable
from typing import Any

from allocdom._core.numpy.guarded import Guarded

SCIPY_NAMES: tuple[str, ...]

def through_scipy(name: str) -> Any: ...
def routine_for(function: Callable[..., Any], copy: bool) -> Guarded | None: ...

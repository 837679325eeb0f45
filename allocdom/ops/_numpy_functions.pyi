from collections.abc import Callable
from typing import Any

ROUTINES: dict[str, Callable[..., Any]]

from collections.abc import Callable
from typing import Any

operators: dict[str, Callable[..., Any]]

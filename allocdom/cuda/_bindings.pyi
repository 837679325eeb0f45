from collections.abc import Callable
from typing import Any, final

@final
class LibraryFunction:
    def __init__(self, name: str) -> None: ...
    def __call__(self, *arguments: int) -> Any: ...

library_function: Callable[[str], LibraryFunction]

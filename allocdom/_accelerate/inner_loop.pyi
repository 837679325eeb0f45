from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class Replacement:
    def __init__(
        self,
        function: str,
        gufunc: Any,
        signature: str,
        dtypes: str,
        routine: Any,
        options: int,
        operands: str,
        reports_overflow: bool = False,
    ) -> None: ...
    @property
    def function(self) -> str: ...

def register(replacement: Replacement) -> str | None: ...
def install() -> None: ...
def uninstall() -> None: ...
def counts() -> list[tuple[str, int, int]]: ...

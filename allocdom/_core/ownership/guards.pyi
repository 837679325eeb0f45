from typing import final

from allocdom._core.base.typing import Array

@final
class Guard:
    def __enter__(self, /) -> Array: ...
    def __exit__(self, error_type: object, error: object, traceback: object, /) -> None: ...

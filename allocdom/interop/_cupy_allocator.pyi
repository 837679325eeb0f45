from typing import Any, Self, final

from allocdom._core.objects.domain import Domain

@final
class CupyAllocator:
    def __new__(cls, domain: Domain, cuda: Any) -> Self: ...
    def __call__(self, nbytes: int) -> Any: ...

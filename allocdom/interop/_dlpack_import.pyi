from typing import Any

from allocdom._core.objects.buffer import Buffer
from allocdom._core.objects.domain import Domain

def adopt(domain: Domain, source: Any) -> Buffer: ...

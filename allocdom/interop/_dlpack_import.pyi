from typing import Any

from allocdom._core.buffer import Buffer
from allocdom._core.domain import Domain

def adopt(domain: Domain, source: Any) -> Buffer: ...

from typing import final

from allocdom._core.buffer import Buffer

@final
class Lease: ...

def lease_of(buffer: Buffer) -> Lease: ...

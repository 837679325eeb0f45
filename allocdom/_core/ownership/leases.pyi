from typing import final

from allocdom._core.objects.buffer import Buffer

@final
class Lease: ...

def lease_of(buffer: Buffer) -> Lease: ...

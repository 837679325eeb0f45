MAGIC: bytes
VERSION: int

"""Compiled kernels on disk, so that only the first process has to wait for the compiler."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("ALLOCDOM_CACHE_DIR") or Path(home, "allocdom"))


def cached_binary(key_parts: Iterable[object], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, or else gives now. A cache that cannot be used only costs time."""
    path = cache_folder() / hashlib.sha256(repr(tuple(key_parts)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return binary
    binary = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as partial:
            partial.write(hashlib.sha256(binary).digest() + binary)
            partial.close()
            os.replace(partial.name, path)
    return binary

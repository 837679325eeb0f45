"""Imports that wait for their first use."""

import contextlib
import functools
import importlib
import os
import threading
from types import ModuleType

_lock = threading.RLock()


@functools.cache
def load(name: str) -> ModuleType:
    with _lock:
        return importlib.import_module(name)


def _await_imports() -> None:
    """A child forked in the middle of another thread's import would wait for that module for ever."""
    _lock.acquire(timeout=10)  # The import may need a lock that another library holds for the fork.


def _allow_imports() -> None:
    with contextlib.suppress(RuntimeError):  # The wait timed out.
        _lock.release()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(before=_await_imports, after_in_parent=_allow_imports, after_in_child=_renew_lock)

"""Imports that wait for their first use."""

import contextlib
import importlib
import os
import sys
import threading
from types import ModuleType

_lock = threading.RLock()
_loaded: set[str] = set()  # Names only: a module kept here would outlive, at exit, the modules that it uses.


def load(name: str) -> ModuleType:
    if name not in _loaded:
        with _lock:
            importlib.import_module(name)
        _loaded.add(name)
    return sys.modules[name]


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

"""Imports that wait for their first use."""

import contextlib
import importlib
import sys
from types import ModuleType

from allocdom._core.base.forks import forks_held_off

# SciPy needs this module, and Python refuses to import it once the main thread has ended. Queued work, other threads
# and exit handlers may be the first to need SciPy even then.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")

_loaded: set[str] = set()  # Names only: a module kept here would outlive, at exit, the modules that it uses.


def load(name: str) -> ModuleType:
    if name not in _loaded:
        with forks_held_off:
            importlib.import_module(name)
        _loaded.add(name)
    return sys.modules[name]

"""Imports that wait for their first use."""

import importlib
import sys
from types import ModuleType

from allocdom._core.base.forks import forks_held_off

_loaded: set[str] = set()  # Names only: a module kept here would outlive, at exit, the modules that it uses.


def load(name: str) -> ModuleType:
    if name not in _loaded:
        with forks_held_off:
            importlib.import_module(name)
        _loaded.add(name)
    return sys.modules[name]

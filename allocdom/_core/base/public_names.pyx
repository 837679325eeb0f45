"""Makes public objects report the module that users import them from, so that moving a file breaks no pickle."""

import sys

from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject

cdef list type_names = []  # Compiled classes point into these.


def publish(str module_name):
    """Applies to whatever the module's `__all__` takes from a private module."""
    module = sys.modules[module_name]
    for name in module.__all__:
        member = vars(module).get(name)
        home = getattr(member, "__module__", None) or ""
        if not (home.startswith("allocdom.") and "._" in home):
            continue
        if isinstance(member, type) and not (<PyTypeObject*>member).tp_flags & Py_TPFLAGS_HEAPTYPE:
            full_name = f"{module_name}.{name}".encode()
            type_names.append(full_name)
            (<PyTypeObject*>member).tp_name = full_name
        else:
            member.__module__ = module_name

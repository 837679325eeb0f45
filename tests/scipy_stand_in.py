"""A pytest plugin that puts our routines in the place of SciPy's, before SciPy's own tests import them."""

import functools

import scipy.linalg

from allocdom import linalg

NAMES = [name for name in linalg.__all__ if hasattr(scipy.linalg, name)]
calls = dict.fromkeys(NAMES, 0)


def counted(name):
    @functools.wraps(getattr(scipy.linalg, name))
    def stand_in(*args, **kwargs):
        calls[name] += 1
        return getattr(linalg, name)(*args, **kwargs)

    return stand_in


def pytest_configure():
    for name in NAMES:
        setattr(scipy.linalg, name, counted(name))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"stand-ins never called: {[name for name in NAMES if not calls[name]]}")

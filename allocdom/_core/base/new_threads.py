"""Sets up the context of new threads, for the `numpy_allocator()` blocks that are to cover them."""

import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

type Setup = Callable[[], object]

_active: list[Setup] = []  # oldest first
_in_effect = contextvars.ContextVar[tuple[Setup, ...]]("allocdom thread setups", default=())


def add_setup(setup: Setup) -> None:
    """Until it is removed, it runs for each thread that this context starts, or that a context with no setup starts."""
    _wrap_thread_start()
    _in_effect.set((*_own_setups(), setup))
    _active.append(setup)


def remove_setup(setup: Setup) -> None:
    _active.remove(setup)


def set_up_worker() -> None:
    """For a thread of ours that works for the whole process. It calls this before each task."""
    for newest in _active[-1:]:
        _apply(newest)


def _own_setups() -> list[Setup]:
    return [setup for setup in _in_effect.get() if setup in _active]


def _apply(setup: Setup) -> None:
    _in_effect.set((setup,))
    setup()


def _set_up_context(thread: Any) -> None:
    """Makes the context that `Thread.start` would make, and sets it up unless it inherits that."""
    if thread._context is None:
        inherits = sys.flags.thread_inherit_context
        thread._context = contextvars.copy_context() if inherits else contextvars.Context()
    if not any(setup in _active for setup in thread._context.get(_in_effect, ())):
        for newest in (_own_setups() or _active)[-1:]:
            thread._context.run(_apply, newest)


@functools.cache
def _wrap_thread_start() -> None:
    """Once and for good: a hook that is never taken out cannot be put back in the wrong order."""
    original = threading.Thread.start

    @functools.wraps(original)
    def start(self: threading.Thread) -> None:
        if _active and self.ident is None:
            _set_up_context(self)
        original(self)

    threading.Thread.start = start  # type: ignore[method-assign]

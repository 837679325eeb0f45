"""Extends `numpy_allocator()` to new threads, which do not inherit NumPy's handler."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


def cover_new_threads(install: Callable[[], object]) -> Any:
    """Has every new thread call `install` as it starts. Returns what `threading.setprofile` had."""
    previous = threading.getprofile()

    def on_first_call(frame: FrameType, event: Any, argument: Any) -> None:
        if event == "call":  # By then the thread is inside its own context.
            install()
            outer = getattr(previous, "profiler", previous)
            sys.setprofile(outer)
            if outer is not None:
                outer(frame, event, argument)

    on_first_call.profiler = getattr(previous, "profiler", previous)  # type: ignore[attr-defined]
    threading.setprofile(on_first_call)
    return previous

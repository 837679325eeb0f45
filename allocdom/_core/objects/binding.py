"""The wrappers that `Domain.bind` returns. They are plain functions, so frameworks can inspect them."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def bind_in_block(fn: Callable[..., Any], new_block: Callable[[], AbstractContextManager[None]]) -> Callable[..., Any]:
    """`fn`, with a block around each call, or around the whole of each coroutine that it makes."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with new_block():
            return fn(*args, **kwargs)

    async def run_coroutine(*args: Any, **kwargs: Any) -> Any:
        with new_block():
            return await fn(*args, **kwargs)

    return functools.wraps(fn)(run_coroutine if inspect.iscoroutinefunction(fn) else call)

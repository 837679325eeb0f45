"""Lets asyncio tasks wait their turn. Any thread wakes one by writing to a pipe that its event loop watches."""

import asyncio
import math
import os
import weakref

from allocdom._core.base.waiting import Waiter

# Each is kept by its loop alone, so that closing the loop lets go of the tasks that still wait on it.
_doorbells = weakref.WeakValueDictionary[asyncio.AbstractEventLoop, "_Doorbell"]()


class _Doorbell:
    """One for each loop, for as long as any of its tasks waits."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.reader, self.writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.rung: list[int] = []  # the ids of the waiters that have been woken
        self.sleepers: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.reader, self.answer)
        _doorbells[loop] = self

    def answer(self) -> None:
        os.read(self.reader, 4096)
        while self.rung:  # The bell rings only for the first entry, so none may be left.
            woken = self.rung[:]
            del self.rung[: len(woken)]
            for key in woken:
                self.wake(key)

    def wake(self, key: int) -> None:
        if (future := self.sleepers.get(key)) and not future.done():
            future.set_result(None)

    def forget(self, key: int) -> None:
        del self.sleepers[key]
        if not self.sleepers:
            _doorbells.pop(self.loop, None)
            self.loop.remove_reader(self.reader)
            os.close(self.reader)
            os.close(self.writer)


async def _sleep(waiter: Waiter, seconds: float) -> None:
    loop, key = asyncio.get_running_loop(), id(waiter)
    doorbell = _doorbells.get(loop) or _Doorbell(loop)
    doorbell.sleepers[key] = future = loop.create_future()
    timer = loop.call_later(seconds, doorbell.wake, key) if seconds < math.inf else None
    try:
        if not waiter._listen(doorbell.writer, doorbell.rung):
            await future
    finally:
        waiter._listen(-1, None)
        doorbell.forget(key)
        if timer:
            timer.cancel()


async def wait_in_task(waiter: Waiter) -> None:
    """Returns once the waiter is served. It leaves nothing behind if it is refused or cancelled."""
    try:
        while seconds := waiter._attempt():
            await _sleep(waiter, seconds)
    except BaseException:
        waiter._give_up()
        raise


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def name_of_task(context_id: int) -> str | None:
    """Of this thread's task that runs in the context with this id."""
    tasks = asyncio.all_tasks() if running_loop() else ()
    return next((task.get_name() for task in tasks if id(task.get_context()) == context_id), None)

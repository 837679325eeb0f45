"""Tells an array that is merely still bound by `with ... as x` from one that the program may go on using.

Where it cannot tell, the array does not count as kept: a false alarm would stop a correct program.
"""

import dis
import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FrameType
from typing import NamedTuple

import numpy as np

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NO_FALL_THROUGH = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


class Binding(NamedTuple):
    frame_id: int
    code: CodeType
    name: str
    is_global: bool


@functools.lru_cache(256)
def _instructions(code: CodeType) -> dict[int, tuple[dis.Instruction, list[int]]]:
    """By offset, each instruction and those that may run next, exception handlers included."""
    bytecode = dis.Bytecode(code)
    listing = list(bytecode)
    graph = {}
    for instruction, following in zip(listing, [*listing[1:], None], strict=True):
        handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        successors = [entry.target for entry in handlers if entry.start <= instruction.offset < entry.end]
        if instruction.opcode in dis.hasjrel:
            successors.append(instruction.argval)
        if following is not None and not instruction.opname.startswith(_NO_FALL_THROUGH):
            successors.append(following.offset)
        graph[instruction.offset] = instruction, successors
    return graph


def _effects(instruction: dis.Instruction) -> list[tuple[str, object]]:
    """Pairs such as ("STORE", "x"). Newer Pythons fuse two of them into one instruction."""
    if not any(scope in instruction.opname for scope in ("_FAST", "_NAME", "_GLOBAL", "_DEREF")):
        return []
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return list(zip(verbs, names, strict=False))


def _running(frame: FrameType) -> int:
    return max(offset for offset in _instructions(frame.f_code) if offset <= frame.f_lasti)


def _following(code: CodeType, offset: int) -> Iterator[dis.Instruction]:
    return (each for at, (each, _) in _instructions(code).items() if at > offset and each.opname != "EXTENDED_ARG")


@functools.lru_cache(4096)
def _target_after(code: CodeType, offset: int) -> tuple[str, bool] | None:
    running = _instructions(code)[max(at for at in _instructions(code) if at <= offset)][0]
    store = next(_following(code, running.argval if running.opname == "SEND" else offset))  # SEND is `async with`.
    verb, name = next(iter(_effects(store)), ("", None))
    return (str(name), store.opname.endswith(("_NAME", "_GLOBAL"))) if verb == "STORE" else None


def binding_in(frame: FrameType) -> Binding | None:
    """The variable that the `with` statement now running in the frame is about to bind."""
    target = _target_after(frame.f_code, frame.f_lasti)
    is_passed_on = frame.f_globals.get("__name__") == "contextlib"  # to a variable of its caller's
    return None if target is None or is_passed_on else Binding(id(frame), frame.f_code, *target)


@functools.lru_cache(256)
def _loop_variables(code: CodeType) -> set[object]:
    names = set()
    for offset, (instruction, _) in _instructions(code).items():
        if instruction.opname == "FOR_ITER":
            targets = itertools.takewhile(lambda i: i.opname.startswith(("UNPACK", "STORE")), _following(code, offset))
            names |= {name for target in targets for verb, name in _effects(target) if verb == "STORE"}
    return names


@functools.lru_cache(4096)
def _is_used_after(code: CodeType, offset: int, name: str) -> bool:
    graph = _instructions(code)
    waiting, seen = list(graph[offset][1]), set()
    while waiting:
        if (at := waiting.pop()) not in seen:
            seen.add(at)
            verb = next((verb for verb, which in _effects(graph[at][0]) if which == name), None)
            if verb == "LOAD":
                return True
            if verb is None:
                waiting += graph[at][1]
    return False


def _running_frame(binding: Binding) -> FrameType | None:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if id(frame) == binding.frame_id and frame.f_code is binding.code:
                return frame
            frame = frame.f_back
    return None


def harmless_references(binding: Binding, array: object) -> int:
    """How many references to the array come from variables that no path reads again before binding them anew."""
    frame = _running_frame(binding)
    if frame is None:
        # Its function has ended or is suspended. Unless it returned the array, the variable is what holds it.
        may_linger = binding.is_global or binding.code.co_flags & _SUSPENDS
        return int(bool(may_linger) or any(isinstance(each, FrameType | CellType) for each in gc.get_referrers(array)))
    variables, offset = frame.f_locals, _running(frame)
    rows = [  # `for row in x` leaves the last row bound
        name
        for name in map(str, _loop_variables(binding.code))
        if isinstance(variables.get(name), np.ndarray) and variables[name].base is array
    ]
    return sum(not _is_used_after(binding.code, offset, name) for name in [binding.name, *rows])

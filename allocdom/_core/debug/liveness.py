"""Tells an array that is merely still bound by `with ... as x` from one that the program may go on using."""

import dis
import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import NamedTuple

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NO_FALL_THROUGH = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


class Binding(NamedTuple):
    frame_id: int
    code: CodeType
    name: str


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


@functools.lru_cache(4096)
def _target_after(code: CodeType, offset: int) -> str | None:
    later = (i for at, (i, _) in _instructions(code).items() if at > offset and i.opname != "EXTENDED_ARG")
    verb, name = next(iter(_effects(next(later))), ("", None))
    return str(name) if verb == "STORE" and name not in code.co_cellvars else None


def binding_in(frame: FrameType) -> Binding | None:
    """The variable that the `with` statement now running in the frame is about to bind."""
    name = _target_after(frame.f_code, frame.f_lasti)
    return None if name is None else Binding(id(frame), frame.f_code, name)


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


def is_dead(binding: Binding) -> bool:
    """Whether no path reads the variable again before binding it anew."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if id(frame) == binding.frame_id and frame.f_code is binding.code:
                return not _is_used_after(frame.f_code, _running(frame), binding.name)
            frame = frame.f_back
    # A suspended generator or coroutine cannot be looked at, and gets the benefit of the doubt.
    return bool(binding.code.co_flags & _SUSPENDS)

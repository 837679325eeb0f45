"""Whole programs under stock NumPy, under `numpy_allocator()` and under preloaded tcmalloc, each in a new process."""

import contextlib
import ctypes.util
import os
import statistics
import subprocess
import sys
import timeit

import numpy as np

import allocdom as ad
from benchmarks import numpy_programs
from benchmarks.timing import Case

ROUNDS = 3


def _run(name, *flags, **environment):
    # A small shell in between, because a child's peak resident memory starts at its parent's.
    command = ["sh", "-c", '"$@"; exit', "-", sys.executable, "-m", "benchmarks.numpy_programs", name, *flags]
    result = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)
    return None if "ModuleNotFoundError" in result.stderr else [float(word) for word in result.stdout.split()]


def small_arrays(full):
    """Each statement is 200 turns of a loop."""
    x, y = np.random.default_rng(0).random((2, 16))
    names = {"np": np, "x": x, "y": y, "m": np.ones((11, 11)), "dom": ad.Domain(), "loop": range(200)}
    loops = [f"for _ in loop: {body}" for body in ("(x * y + x).sum() + np.zeros(4)[0]", "x * y", "m @ m.T - 1")]
    for loop in [*loops, "[x + y for _ in loop]"]:
        yield Case(loop, f"with dom.numpy_allocator():\n {loop}", {"stock": loop}, names, 0.97)


def _seconds_of_each_pass(step, block):
    with block:
        return [timeit.timeit(step, number=1) for _ in range(4)]


def first_passes():
    """A new pool is still finding the size that the loop needs."""
    for name, step in numpy_programs.over_large_arrays().items():
        rounds = [
            [_seconds_of_each_pass(step, block) for block in (contextlib.nullcontext(), ad.Domain().numpy_allocator())]
            for _ in range(ROUNDS)
        ]
        stock, ours = np.median(rounds, 0)
        print(f"{name:12} passes 1 to 4:", *(f"{ratio:5.2f}×" for ratio in stock / ours), "stock, target 0.97")


def compare():
    tcmalloc, rows = ctypes.util.find_library("tcmalloc_minimal"), []
    for name in (program.__name__ for program in numpy_programs.HEAVY):
        rounds = [[_run(name), _run(name, "--domain"), _run(name, LD_PRELOAD=tcmalloc or "")] for _ in range(ROUNDS)]
        if rounds[0][0] is None:
            print(f"{name:20} skipped: its library is not installed")
            continue
        stock, ours, preloaded = np.min(rounds, 0)
        rows.append([stock[0] / ours[0], stock[0] / preloaded[0], ours[1] / stock[1]])
        other = f"tcmalloc {rows[-1][1]:5.2f}×" if tcmalloc else "tcmalloc is not installed"
        print(
            f"{name:20} {rows[-1][0]:5.2f}× stock ({stock[0] * 1e3:7.2f} ms); {other}; resident {rows[-1][2]:.2f}×",
            flush=True,
        )
    ours, preloaded, _ = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"{'geometric mean':20} {ours:5.2f}× stock, target 2" + (f"; tcmalloc {preloaded:.2f}×" if tcmalloc else ""))

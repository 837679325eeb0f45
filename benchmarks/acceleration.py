"""Unchanged programs, and single calls, inside `accelerate()` against stock NumPy and SciPy."""

import contextlib
import statistics
import timeit

import numpy as np
import scipy.linalg

import allocdom as ad
from benchmarks.small_matrix_programs import PROGRAMS

# What is timed, and the shapes of `a` and `b`. `s` is positive definite.
CALLS = [
    ("a @ b", (3, 3), (3, 3)),
    ("a @ b", (4, 3, 3), (4, 3, 3)),
    ("a @ b", (64, 3, 3), (64, 3, 3)),
    ("a @ b", (300, 1, 3, 3), (1, 5, 3, 1)),
    ("a @ b", (300, 1, 3, 3), (1, 40, 3, 1)),
    ("a @ b", (300, 3), (3, 3)),
    ("a @ b", (100_000, 3), (3, 3)),
    ("a @ b", (10_000, 12), (12,)),
    ("a @ b", (4, 4), (4, 50_000)),
    ("a.T @ b", (50_000, 5), (50_000, 5)),
    ("a @ b", (5_000, 20, 20), (20,)),
    ("a @ b", (200, 48, 48), (200, 48, 48)),
    ("a @ b", (8, 100, 100), (8, 100, 100)),
    ("a @ b", (300, 300), (300, 300)),
    *((f"np.linalg.{call}", (n, n), (n,)) for call in ("inv(a)", "solve(a, b)", "det(a)") for n in (3, 10, 40)),
    *((f"np.linalg.{call}", (n, n), (n,)) for call in ("cholesky(s)", "eigh(s)", "svd(a)") for n in (3, 10, 40)),
    *((f"scipy.linalg.{call}", (n, n), (n,)) for call in ("solve(a, b)", "eigh(s)") for n in (3, 40, 300)),
]


def speedup(step, block, rounds=5):
    """The stock time and the median ratio, from turns outside and inside the block."""
    timer = timeit.Timer(step)
    count = max(1, int(0.003 / min(timer.repeat(2, 1))))
    stock, ratios = [], []
    for _ in range(rounds):
        stock.append(min(timer.repeat(3, count)))
        with block():
            ratios.append(stock[-1] / min(timer.repeat(3, count)))
    return statistics.median(stock) / count, statistics.median(ratios)


def programs():
    domain, ratios = ad.Domain(), []

    @contextlib.contextmanager
    def block():
        with ad.accelerate(), domain.numpy_allocator():
            yield

    for program in PROGRAMS:
        seconds, ratio = speedup(program(np.random.default_rng(0)), block, 3)
        ratios.append(ratio)
        print(f"{program.__name__:26} {ratio:6.2f}× stock ({seconds * 1e3:6.2f} ms)", flush=True)
    print(f"{'geometric mean':26} {statistics.geometric_mean(ratios):6.2f}× stock, target 4")


def calls():
    rng = np.random.default_rng(0)
    for statement, a_shape, b_shape in CALLS:
        a, b = rng.normal(size=a_shape), rng.normal(size=b_shape)
        names = {"np": np, "scipy": scipy, "a": a, "b": b, "s": a @ a.T if "(s)" in statement else None}
        seconds, ratio = speedup(eval(f"lambda: {statement}", names), ad.accelerate)
        print(f"{statement:26} {f'{a_shape} {b_shape}':34} {ratio:6.2f}× stock ({seconds * 1e6:8.2f} µs)", flush=True)

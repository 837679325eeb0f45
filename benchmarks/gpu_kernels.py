"""Our own GPU kernels on large batches: beside CuPy and PyTorch, and beside the vendor's libraries as we call them."""

import dataclasses
import itertools
import timeit

import numpy as np

import allocdom as ad
from allocdom import cuda
from allocdom._gpu.kernels import linear_algebra
from benchmarks.gpu import ROUTINES, _case, _names

COUNT = 100_000
SWEPT_ORDERS = (8, 16, 24, 32, 48, 64)
# How often the bytes of the matrices must be read or written.
PASSES = {"cholesky": 2, "solve": 1, "matmul": 2, "inv": 2, "det": 1}
CALLS = {
    **{name: ROUTINES[name] for name in ("cholesky", "solve", "matmul", "eigh", "svd")},
    "inv": ("linalg.inv(a, stream=stream)", "torch.linalg.inv_ex(t)", "cupy.linalg.inv(c)"),
    "det": ("linalg.det(a, stream=stream)", "torch.linalg.det(t)", "cupy.linalg.det(c)"),
}


def _add_operands(names, count, n, dtype):
    root = np.random.default_rng(0).standard_normal((count, n, n), dtype)
    arrays = root @ root.mT / n + np.eye(n, dtype=dtype), root[..., :1].copy()
    names["a"], names["b"] = map(names["dom"].array, arrays)
    if torch := names.get("torch"):
        names["t"], names["tb"] = (torch.from_numpy(array).cuda() for array in arrays)
    if cupy := names.get("cupy"):
        names["c"], names["cb"] = map(cupy.asarray, arrays)


def _bandwidth(names):
    """Bytes read and written in a second, by a copy that fits in no cache."""
    source, target = (names["dom"].allocate(1 << 30) for _ in range(2))

    def copy():
        ad.copy(target, source, stream=names["stream"])
        names["stream"].synchronize()

    return 2 * source.nbytes / min(timeit.repeat(copy, number=1, repeat=5))


def rows(full):
    if not cuda.is_available():
        print("skipped: there is no GPU")
        return
    names = _names()
    bandwidth = _bandwidth(names)
    for n, dtype in itertools.product((2, 3, 4, 6, 8, 12, 16) if full else (3, 8, 16), ("f4", "f8")):
        _add_operands(names, COUNT, n, dtype)
        for name, (ours, with_torch, with_cupy) in CALLS.items():
            target, run = (5, 1) if name in ("eigh", "svd") else (3 if n <= 8 else 2, 10)
            label = f"{name} {COUNT:,} of order {n}, {dtype}"
            moved = run * names["a"].nbytes * PASSES.get(name, 0)
            for case in _case(label, names, target, ours, run, torch=with_torch, cupy=with_cupy):
                yield dataclasses.replace(case, gpu_copy_seconds=moved / bandwidth)


def _seconds(statement, names, library_from):
    """With the hand-over to the libraries at this order."""
    usual, linear_algebra.LIBRARY_FROM = linear_algebra.LIBRARY_FROM, library_from
    plans = cuda.backend.device(0).programs
    plans.clear()
    try:
        return min(timeit.repeat(f"{statement}; stream.synchronize()", number=1, repeat=4, globals=names))
    finally:
        linear_algebra.LIBRARY_FROM = usual
        plans.clear()


def crossover():
    if not cuda.is_available():
        print("skipped: there is no GPU")
        return
    print(f"The library's time over our kernel's, in float64. It takes over at order {linear_algebra.LIBRARY_FROM}.")
    print(f"{'order':24}" + "".join(f"{n:8}" for n in SWEPT_ORDERS))
    names = _names()
    for name, count in itertools.product(CALLS, (1, 2000)):
        count = min(count, 20) if name == "svd" else count  # The library takes these one after another.
        largest = linear_algebra.LARGEST_JACOBI_ORDER if name in ("eigh", "svd") else SWEPT_ORDERS[-1]
        ratios = []
        for n in (n for n in SWEPT_ORDERS if n <= largest):
            _add_operands(names, count, n, "f8")
            ratios.append(_seconds(CALLS[name][0], names, 0) / _seconds(CALLS[name][0], names, n + 1))
        print(f"{f'{name}, {count:,} at once':24}" + "".join(f"{ratio:8.2f}" for ratio in ratios), flush=True)

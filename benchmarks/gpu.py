"""The GPU rows, beside CuPy and PyTorch. Queued work is timed in runs that end with a synchronization."""

import functools
import importlib
import importlib.util

import numpy as np

import allocdom as ad
from allocdom import cuda, linalg
from benchmarks.peers import torch
from benchmarks.timing import Case

WAITS = {
    "ours": "stream.synchronize()",
    "torch": "torch.cuda.synchronize()",
    "cupy": "cupy.cuda.Stream.null.synchronize()",
}
# Ours, PyTorch's and CuPy's. PyTorch's `_ex` forms do not wait for the GPU to say whether a matrix failed.
ROUTINES = {
    "cholesky": ("linalg.cholesky(a, True, stream=stream)", "torch.linalg.cholesky_ex(t)", "cupy.linalg.cholesky(c)"),
    "solve": ("linalg.solve(a, b, stream=stream)", "torch.linalg.solve_ex(t, tb)", "cupy.linalg.solve(c, cb)"),
    "matmul": ("linalg.matmul(a, a, stream=stream)", "t @ t", "c @ c"),
    "eigh": ("linalg.eigh(a, stream=stream)", "torch.linalg.eigh(t)", "cupy.linalg.eigh(c)"),
    "svd": ("linalg.svd(a, stream=stream)", "torch.linalg.svd(t)", "cupy.linalg.svd(c)"),
    "qr": ("linalg.qr(a, stream=stream)", "torch.linalg.qr(t)", "cupy.linalg.qr(c)"),
}
SHAPES = {
    (8, 8): ["cholesky", "solve", "matmul"],
    (10_000, 8, 8): ["cholesky", "solve", "matmul"],
    (200, 12, 12): ["qr"],
    (64, 64): ["cholesky", "solve", "matmul"],
    (200, 64, 64): ["cholesky", "solve", "matmul"],
    (12, 300, 300): ["cholesky", "solve"],
    (100, 48, 48): ["eigh", "svd", "qr"],
    (256, 256): ["eigh", "svd", "qr"],
    (2048, 2048): ["cholesky", "solve", "matmul"],
}


def _names():
    names = {"ad": ad, "linalg": linalg, "dom": ad.Domain(kind="device"), "stream": cuda.Stream()}
    if torch and torch.cuda.is_available():
        names["torch"] = torch
    if importlib.util.find_spec("cupy"):
        names["cupy"] = importlib.import_module("cupy")
    return names


def _works(label, peer, code, names):
    """A peer may refuse a batch as too large, which must not cost the other rows."""
    try:
        exec(code, dict(names))
    except RuntimeError as error:
        print(f"{label}: {peer} fails: {str(error).splitlines()[0][:100]}")
        return False
    return True


def _case(label, names, target, ours, run=0, **peers):
    """With `run`, the statements queue work, and each is repeated so often before the wait."""
    statements = {name: code for name, code in {"ours": ours, **peers}.items() if name == "ours" or name in names}
    if run:
        label = f"{run} × {label}"
        statements = {name: f"for _ in range({run}): {code}\n{WAITS[name]}" for name, code in statements.items()}
    ours = statements.pop("ours")
    if working := {name: code for name, code in statements.items() if _works(label, name, code, names)}:
        yield Case(label, ours, working, dict(names), target)


def _allocation(names):
    for nbytes in (1024, 1 << 20, 64 << 20):
        yield from _case(
            f"device allocate {nbytes}", names, 4, f"dom.allocate({nbytes})",
            torch=f"torch.empty({nbytes // 4}, device='cuda')", cupy=f"cupy.cuda.alloc({nbytes})",
        )  # fmt: skip
        yield from _case(
            f"pinned allocate {nbytes}", names, 4, f"dom.allocate({nbytes}, kind='pinned')",
            torch=f"torch.empty({nbytes // 4}, pin_memory=True)", cupy=f"cupy.cuda.alloc_pinned_memory({nbytes})",
        )  # fmt: skip
    yield from _case(
        "cold allocate 512 MiB, and trim", names, 0.97, "dom.allocate(1 << 29); dom.pool().trim()",
        torch="torch.empty(1 << 27, device='cuda'); torch.cuda.empty_cache()",
        cupy="cupy.cuda.alloc(1 << 29); cupy.get_default_memory_pool().free_all_blocks()",
    )  # fmt: skip


def _adapters(names):
    if cupy := names.get("cupy"):
        from allocdom.interop.cupy import allocate_from

        with allocate_from(names["dom"]):
            names["ours"] = cupy.cuda.get_allocator()
        names["theirs"] = cupy.cuda.get_allocator()
        yield from _case("CuPy adapter, allocate and drop", names, 0.97, "ours(4096)", cupy="theirs(4096)")
    if "torch" in names:
        from allocdom.interop.torch import DomainPool

        names["pool"], tensors = (
            DomainPool(names["dom"]),
            "[torch.empty(1024, device='cuda').dim() for _ in range(200)]",
        )
        yield from _case("PyTorch adapter, 200 tensors", names, 0.97, f"with pool.use(): {tensors}", torch=tensors)


def _copies(names):
    dom = names["dom"]
    for nbytes in (4096, 1 << 20, 64 << 20) if "torch" in names else ():
        names.update(host=dom.allocate(nbytes, kind="pinned"), device=dom.allocate(nbytes), x=np.ones(nbytes, "u1"))
        theirs = functools.partial(torch.empty, nbytes, dtype=torch.uint8)
        names.update(t_host=theirs(pin_memory=True), t_device=theirs(device="cuda"), t_x=torch.from_numpy(names["x"]))
        for target, source in (("device", "host"), ("host", "device")):
            yield from _case(
                f"copy {nbytes} to {target}", names, 0.97, f"ad.copy({target}, {source}, stream=stream)",
                20 if nbytes <= 1 << 20 else 2, torch=f"t_{target}.copy_(t_{source}, non_blocking=True)",
            )  # fmt: skip
        yield from _case(f"upload an array of {nbytes}", names, 0.97, "ad.copy(device, x)", torch="t_device.copy_(t_x)")
        yield from _case(
            f"download an array of {nbytes}", names, 0.97, "ad.copy(x, device)", torch="t_x.copy_(t_device)"
        )


def _linear_algebra(names):
    for shape, routines in SHAPES.items():
        root = np.random.default_rng(0).standard_normal(shape)
        arrays = root @ root.mT + shape[-1] * np.eye(shape[-1]), root[..., :4].copy()
        names["a"], names["b"] = map(names["dom"].array, arrays)
        if "torch" in names:
            names["t"], names["tb"] = (torch.from_numpy(array).cuda() for array in arrays)
        if "cupy" in names:
            names["c"], names["cb"] = map(names["cupy"].asarray, arrays)
        for name in routines:
            ours, with_torch, with_cupy = ROUTINES[name]
            target = 2 if shape[-1] <= 8 else 0.97
            run = 1 if name in ("eigh", "svd", "qr") else 20 if shape[-1] <= 64 else 3
            yield from _case(f"{name} {shape}", names, target, ours, run, torch=with_torch, cupy=with_cupy)


def rows(full):
    if not cuda.is_available():
        print("skipped: there is no GPU")
        return
    for group in (_allocation, _adapters, _copies, _linear_algebra):
        yield from group(_names())

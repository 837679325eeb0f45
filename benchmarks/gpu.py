"""The GPU rows, beside CuPy and PyTorch. Queued work is timed in runs that end with a synchronization."""

import importlib
import importlib.util

import numpy as np

import allocdom as ad
from allocdom import cuda, linalg
from benchmarks.peers import torch
from benchmarks.timing import Case

RUN = 20


def _names():
    names = {"ad": ad, "linalg": linalg, "dom": ad.Domain(kind="device"), "stream": cuda.Stream(), "run": range(RUN)}
    if torch and torch.cuda.is_available():
        names["torch"] = torch
    if importlib.util.find_spec("cupy"):
        names["cupy"] = importlib.import_module("cupy")
    return names


def _case(label, names, target, ours, queued=False, **peers):
    waits = {
        "ours": "stream.synchronize()",
        "torch": "torch.cuda.synchronize()",
        "cupy": "cupy.cuda.Stream.null.synchronize()",
    }
    statements = {name: code for name, code in {"ours": ours, **peers}.items() if name == "ours" or name in names}
    if queued:
        label = f"{RUN} × {label}"
        statements = {name: f"for _ in run: {code}\n{waits[name]}" for name, code in statements.items()}
    if len(statements) > 1:
        yield Case(label, statements.pop("ours"), statements, dict(names), target)


def rows(full):
    if not cuda.is_available():
        print("skipped: there is no GPU")
        return
    names = _names()
    dom, cupy = names["dom"], names.get("cupy")
    for nbytes in (1024, 1 << 20, 64 << 20):
        yield from _case(
            f"device allocate {nbytes}", names, 4, f"dom.allocate({nbytes})",
            torch=f"torch.empty({nbytes // 4}, device='cuda')", cupy=f"cupy.cuda.alloc({nbytes})",
        )  # fmt: skip
        yield from _case(
            f"pinned allocate {nbytes}", names, 4, f"dom.allocate({nbytes}, kind='pinned')",
            torch=f"torch.empty({nbytes // 4}, pin_memory=True)", cupy=f"cupy.cuda.alloc_pinned_memory({nbytes})",
        )  # fmt: skip
    for nbytes in (1 << 20, 64 << 20) if "torch" in names else ():
        names.update(host=dom.allocate(nbytes, kind="pinned"), device=dom.allocate(nbytes))
        names.update(t_host=torch.empty(nbytes // 4, pin_memory=True), t_device=torch.empty(nbytes // 4, device="cuda"))
        for target, source in (("device", "host"), ("host", "device")):
            ours, theirs = (
                f"ad.copy({target}, {source}, stream=stream)",
                f"t_{target}.copy_(t_{source}, non_blocking=True)",
            )
            yield from _case(f"copy {nbytes} to {target}", names, 0.97, ours, True, torch=theirs)
    for shape in [(8, 8), (64, 64), (2048, 2048), (10_000, 8, 8)]:
        a = np.ones(shape) + shape[-1] * np.eye(shape[-1])
        names.update(
            a=dom.array(a), t=torch.from_numpy(a).cuda() if "torch" in names else None, c=cupy and cupy.asarray(a)
        )
        target = 2 if shape[0] <= 64 else 0.97
        yield from _case(
            f"cholesky {shape}", names, target, "linalg.cholesky(a, stream=stream)", True,
            torch="torch.linalg.cholesky(t)", cupy="cupy.linalg.cholesky(c)",
        )  # fmt: skip
        yield from _case(
            f"matmul {shape}", names, target, "linalg.matmul(a, a, stream=stream)", True, torch="t @ t", cupy="c @ c"
        )

"""Allocation, guards and views."""

import numpy as np

import allocdom as ad
from allocdom._core.base.sizes import format_size
from benchmarks.peers import pyarrow, torch
from benchmarks.timing import Case


def allocation(full):
    names = {"dom": ad.Domain(), "empty": np.empty, "f4": np.float32, "u1": np.uint8}
    for nbytes in [64, 1000, 4096, 100_000, 1 << 20, 64 << 20]:
        peers = {"numpy": f"empty({nbytes // 8})"}
        if torch:
            names["torch_empty"] = torch.empty
            peers["torch"] = f"torch_empty({nbytes // 4})"
        if pyarrow:
            names["arrow_buffer"] = pyarrow.allocate_buffer
            peers["pyarrow"] = f"arrow_buffer({nbytes})"
        yield Case(f"empty {format_size(nbytes)}", f"dom.empty({nbytes // 8})", peers, names, 2)
        yield Case(f"allocate {format_size(nbytes)}", f"dom.allocate({nbytes})", peers, names, 2)
    names["lengths"] = np.random.default_rng(0).integers(8, 20_000, 500).tolist()
    for label, loop in {"in turn": "for n in lengths: {}(n)", "together": "[{}(n) for n in lengths]"}.items():
        yield Case(f"empty, 500 sizes {label}", loop.format("dom.empty"), {"numpy": loop.format("empty")}, names, 0.97)
    yield Case("empty (6, 6) float32", "dom.empty((6, 6), f4)", {"numpy": "empty((6, 6), f4)"}, names, 2)


def guards(full):
    names = {"buf": ad.Domain().zeros(100), "raw": bytearray(800)}
    for guard in ("read", "write"):
        peers = {"memoryview": "with memoryview(raw) as x: pass"}
        yield Case(f"with buf.{guard}()", f"with buf.{guard}() as x: pass", peers, names, 1.5)


def views(full):
    names = {"buf": ad.Domain().zeros((12, 10)), "array": np.zeros((12, 10))}
    for view in ["[1:]", "[1:5, ::2]", "[3]", ".T", ".mT", ".transpose(1, 0)", ".reshape(120)", ".reshape(4, 30)"]:
        yield Case(f"buf{view}", f"buf{view}", {"numpy": f"array{view}"}, names, 1)

"""The calls that have no target of their own, and costs that must not grow with the number of things held."""

import contextlib
import functools
import itertools
import pickle
import timeit

import numpy as np

import allocdom as ad
from allocdom import linalg, ops
from benchmarks.timing import Case

CALLS = {
    "zeros": ("dom.zeros(shape)", "np.zeros(shape)"),
    "ones": ("dom.ones(shape)", "np.ones(shape)"),
    "full": ("dom.full(shape, 2.5)", "np.full(shape, 2.5)"),
    "empty_like": ("dom.empty_like(buf)", "np.empty_like(a)"),
    "array": ("dom.array(a)", "np.array(a)"),
    "copy": ("buf.copy()", "a.copy()"),
    "copy of a transpose": ("buf.T.copy()", "a.T.copy()"),
    "copy of columns": ("buf[:, ::2].copy()", "a[:, ::2].copy()"),
    "numpy": ("buf.numpy()", "a.copy()"),
    "astype": ("buf.astype('f')", "a.astype('f')"),
    "fill": ("out.fill(1.5)", "b.fill(1.5)"),
    "ad.copy": ("ad.copy(out, buf)", "np.copyto(b, a)"),
    "assign a row": ("out[1] = buf[2]", "b[1] = a[2]"),
    "read an element": ("buf[1, 2]", "a[1, 2]"),
    "write an element": ("out[1, 2] = 3.0", "b[1, 2] = 3.0"),
    "a + b": ("buf + buf", "a + a"),
    "a * 2": ("buf * 2.0", "a * 2.0"),
    "a / b": ("buf / buf", "a / a"),
    "a += b": ("ops.add(out, buf, out)", "np.add(b, a, b)"),
    "a @ b": ("buf @ buf", "a @ a"),
    "matmul with out": ("linalg.matmul(buf, buf, out)", "a.dot(a, b)"),
    "matmul of strided views": ("linalg.matmul(buf[::2, ::2], buf[::2, ::2])", "a[::2, ::2].dot(a[::2, ::2])"),
    "matrix times vector": ("linalg.matmul(buf, buf[0])", "a.dot(a[0])"),
    "a + row": ("buf + buf[0]", "a + a[0]"),
    "a + b, plain arrays": ("ops.add(a, a)", "np.add(a, a)"),
    "a + b, strided": ("buf[:, ::2] + buf[:, ::2]", "a[:, ::2] + a[:, ::2]"),
    "a + b, two dtypes": ("buf + single_buf", "a + single"),
    "-a": ("-buf", "-a"),
    "a < b": ("buf < out", "a < b"),
    "numpy.sqrt": ("np.sqrt(buf)", "np.sqrt(a)"),
    "numpy.asarray": ("np.asarray(buf)", "np.asarray(raw)"),
    "adopt": ("dom.adopt(raw)", "np.asarray(raw)"),
    "to another domain": ("buf.to(domain=other)", "a.copy()"),
    "normal": ("dom.normal(0, 1, shape, rng=rng)", "rng.normal(0, 1, shape)"),
    "uniform": ("dom.uniform(0, 1, shape, rng=rng)", "rng.uniform(0, 1, shape)"),
    "pickle": ("pickle.loads(pickle.dumps(buf, 5))", "pickle.loads(pickle.dumps(a, 5))"),
    "DLPack export": ("np.from_dlpack(out)", "np.from_dlpack(b)"),
    "cho_logdet": ("linalg.cho_logdet((buf, True))", "2 * np.log(a.diagonal()).sum()"),
    "split": ("ops.split(buf, [3])", "[part.copy() for part in np.split(a, [3])]"),
    "relu": ("ops.relu(buf)", "np.maximum(a, 0)"),
    "argmax": ("ops.argmax(buf)", "np.argmax(a)"),
    "concatenate": ("ops.concatenate([buf, buf])", "np.concatenate([a, a])"),
}


def calls(full):
    for n, (label, (ours, theirs)) in itertools.product([7, 701], CALLS.items()):
        dom, a = ad.Domain(), np.random.default_rng(0).random((n, n))
        names = {"ad": ad, "linalg": linalg, "ops": ops, "np": np, "dom": dom, "shape": a.shape}
        names.update(a=a, b=a.copy(), buf=dom.array(a), out=dom.array(a), raw=memoryview(a.copy()), other=ad.Domain())
        names.update(single=a.astype("f"), single_buf=dom.array(a, "f"), rng=np.random.default_rng(0), pickle=pickle)
        uses_blas = n > 100 and ("@" in theirs or "dot" in theirs)
        yield Case(f"{label} {a.shape}", ours, {"numpy": theirs}, names, 0.97, threaded=uses_blas)


def _open_guards(slab):
    with contextlib.ExitStack() as stack:
        for part in slab:
            stack.enter_context(part.write())


def _queue(slab, stream):
    for part in slab:
        part.fill(1, stream=stream)
    stream.synchronize()


def scaling():
    dom = ad.Domain()
    jobs = {
        "open guards on rows": lambda n: _open_guards(dom.empty((n, 4))),
        "open guards on columns": lambda n: _open_guards(dom.empty((4, n)).T),
        "queued fills, manual stream": lambda n: _queue(dom.empty((n, 4)), ad.testing.ManualStream()),
        "queued fills, worker thread": lambda n: _queue(dom.empty((n, 4)), ad.Stream()),
        "adopted exports": lambda n: [dom.adopt(np.from_dlpack(each)) for each in [dom.empty(4) for _ in range(n)]],
        "live children": lambda n: [dom.child() for _ in range(n)],
        "statistics": lambda n: [(dom.allocate(64), dom.stats(), dom.pool().stats()) for _ in range(n)],
    }
    for label, job in jobs.items():
        costs = []
        for count in (1000, 10_000, 100_000):
            seconds = min(timeit.repeat(functools.partial(job, count), number=1, repeat=3))
            costs.append(f"{seconds / count * 1e6:5.2f} µs each of {count:,}")
        print(f"{label:30} {'; '.join(costs)}")

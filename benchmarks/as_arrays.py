"""Code written for ndarrays, given buffers: methods, indexing and NumPy's functions."""

import itertools
import re

import numpy as np

import allocdom as ad
from benchmarks.small_matrix_programs import PROGRAMS
from benchmarks.timing import Case

TARGET = 0.97
STATEMENTS = [
    "a.sum()",
    "a.sum(axis=0)",
    "a.max(axis=1)",
    "a.mean(axis=0)",
    "a.std()",
    "mask.any()",
    "a.cumsum()",
    "a.argmax(1)",
    "a.clip(0.2, 0.8)",
    "a.ravel()",
    "a.swapaxes(0, 1)",
    "a.diagonal()",
    "a.tolist()",
    "a ** 2",
    "mask & ~mask",
    "a[mask]",
    "a[rows]",
    "a[mask] = 0.5",
    "float(a[1, 1, ...])",
    "np.exp(a)",
    "np.maximum(a, 0.5)",
    "np.sum(a, axis=1)",
    "np.mean(a)",
    "np.where(mask, a, 0)",
    "np.concatenate([a, a])",
    "np.stack([a, a])",
    "np.zeros_like(a)",
    "np.moveaxis(a, 0, 1)",
    "np.dot(a[0], a[1])",
    "np.einsum('ij,ij->i', a, a)",
    "np.linalg.norm(a, axis=1)",
    "np.linalg.solve(p, a[0])",
    "np.linalg.inv(p)",
    "np.linalg.cholesky(p)",
    "np.linalg.det(p)",
    "np.linalg.eigh(p)",
]


class BufferGenerator:
    """Makes a program's random inputs buffers, so that the same code runs on them."""

    def __init__(self, domain):
        self.domain, self.rng = domain, np.random.default_rng(0)

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.domain.array(getattr(self.rng, name)(*args, **kwargs))


def programs(full):
    for program in PROGRAMS:
        names = {"ours": program(BufferGenerator(ad.Domain())), "theirs": program(np.random.default_rng(0))}
        yield Case(program.__name__, "ours()", {"numpy": "theirs()"}, names, TARGET)


def rows(full):
    for n, statement in itertools.product([7, 301], STATEMENTS):
        a = np.random.default_rng(0).random((n, n))
        arrays = {"a": a, "p": a @ a.T / n + np.eye(n), "mask": a > 0.5, "rows": np.arange(0, n, 2)}
        dom = ad.Domain()
        names = {"np": np, **arrays, **{f"our_{name}": dom.array(array) for name, array in arrays.items()}}
        ours = re.sub(r"\b(a|p|mask|rows)\b", r"our_\1", statement)
        yield Case(f"{statement} {a.shape}", ours, {"numpy": statement}, names, TARGET, threaded=n > 100)

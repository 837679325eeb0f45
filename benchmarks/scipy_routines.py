"""The names in `linalg` that SciPy serves, against SciPy itself and against NumPy where it has them too."""

import itertools

import numpy as np
import scipy.linalg

import allocdom as ad
from benchmarks.timing import Case

TARGET = 0.97
# For each routine, its arguments, and NumPy's way to get the same results.
CALLS = {
    "norm": ("a", "np.linalg.norm(a)"),
    "norm, by rows": ("a, axis=-1", "np.linalg.norm(a, axis=-1)"),
    "norm, 1": ("a, 1, (-2, -1)", "np.linalg.norm(a, 1, (-2, -1))"),
    "eig": ("a", "np.linalg.eig(a)"),
    "eigvals": ("a", "np.linalg.eigvals(a)"),
    "pinvh": ("p", "np.linalg.pinv(p, hermitian=True)"),
    "lu": ("a", None),
    "schur": ("a", None),
    "sqrtm": ("p", None),
    "hessenberg": ("a", None),
    "issymmetric": ("p", None),
    "solve_sylvester": ("a, p, a", None),
}


def case(label, batch, n, as_buffers):
    arguments, in_numpy = CALLS[label]
    name, a = label.partition(",")[0], np.random.default_rng(0).standard_normal((*batch, n, n))
    names = {"np": np, "theirs": getattr(scipy.linalg, name), "ours": getattr(ad.linalg, name)}
    names |= {"a": a, "p": a @ a.mT + np.eye(n)}
    domain = ad.Domain()
    names |= {f"our_{key}": domain.array(names[key]) if as_buffers else names[key] for key in "ap"}
    own_arguments = ", ".join(f"our_{each}" if each in "ap" else each for each in arguments.split(", "))
    peers = {"SciPy": f"theirs({arguments})"} | ({"NumPy": in_numpy} if in_numpy else {})
    title = f"{label} {(*batch, n, n)}, {'buffer' if as_buffers else 'ndarray'}"
    return Case(title, f"ours({own_arguments})", peers, names, TARGET)


def rows(full):
    sizes = [((), 3), ((), 40), ((256,), 4)] + ([((), 200), ((256,), 16)] if full else [])
    for label, (batch, n), as_buffers in itertools.product(CALLS, sizes, (False, True)):
        yield case(label, batch, n, as_buffers)

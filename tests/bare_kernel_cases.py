"""A call for each path through each kernel: the planner's name and options, the inputs, and the right results."""

import numpy as np
import scipy.special

rng = np.random.default_rng(0)
SOLVING = {"structure": "full", "lower": True, "transposition": 0, "unit_diagonal": False, "check_finite": True}


def normal(shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def positive(count, n, dtype):
    a = normal((count, n, n), dtype)
    return a @ a.conj().mT / n + np.eye(n, dtype=dtype)


def pivoted(count, n, dtype):
    return np.ascontiguousarray(rng.permutation(positive(count, n, dtype), axis=1))


def turned(vectors):
    """The factors that make each column's largest entry real and positive."""
    largest = np.take_along_axis(vectors, abs(vectors).argmax(-2)[..., None, :], -2)
    return largest.conj() / abs(largest)


def cholesky(count, n, dtype):
    a = positive(count, n, dtype)
    return "cholesky", {"lower": False, "check_finite": True}, [a], [np.linalg.cholesky(a, upper=True)]


def solve(count, n, dtype, columns=1, method="general"):
    a, b = (pivoted if method == "general" else positive)(count, n, dtype), normal((count, n, columns), dtype)
    x = np.linalg.solve(np.tril(a) if method == "triangular" else a, b)
    return "solve", SOLVING | {"method": method}, [np.linalg.cholesky(a) if method == "factored" else a, b], [x]


def inv(count, n, dtype):
    a = pivoted(count, n, dtype)
    return "inv", SOLVING | {"method": "general"}, [a], [np.linalg.inv(a)]


def det(count, n, dtype):
    a = pivoted(count, n, dtype)
    return "det", {"check_finite": True}, [a], [np.linalg.det(a)]


def slogdet(count, n, dtype):
    a = pivoted(count, n, dtype)
    return "slogdet", {"check_finite": False}, [a], list(np.linalg.slogdet(a))


def cho_logdet(count, n, dtype):
    a = positive(count, n, dtype)
    return "cho_logdet", {}, [np.linalg.cholesky(a)], [np.linalg.slogdet(a).logabsdet]


def matmul(count, n, dtype, depth=None, columns=None):
    a, b = normal((count, n, depth or n), dtype), normal((count, depth or n, columns or n), dtype)
    return "matmul", {"alpha": (1, 0), "beta": (0, 0)}, [a, b], [a @ b]


def eigh(count, n, dtype):
    a = normal((count, n, n), dtype)
    values, vectors = np.linalg.eigh(a)
    return "eigh", {"lower": True, "check_finite": True}, [a], [values, vectors * turned(vectors)]


def svd(count, n, dtype, columns=None):
    a = normal((count, n, columns or n), dtype)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return "svd", {"check_finite": True}, [a], [u * turned(u), s, vh * turned(u).conj().mT]


def qr(count, n, dtype, rows=None):
    a = normal((count, rows or n, n), dtype)
    return "qr", {"mode": "economic", "pivoting": False}, [a], [part.copy() for part in np.linalg.qr(a)]


def add(count, n, dtype):
    a, b = normal((count, n), dtype), normal(n, dtype)
    return "add", {}, [a, b], [a + b]


def gelu(count, n, dtype):
    a = normal((count, n), dtype)
    return "gelu", {"approximate": False}, [a], [(a * scipy.special.ndtr(a)).astype(dtype)]


def softmax(count, n, dtype):
    a = normal((count, n), dtype)
    return "softmax", {"axis": 1}, [a], [scipy.special.softmax(a, 1)]


def layer_norm(count, n, dtype):
    a, weight = normal((count, n), dtype), normal(n, dtype)
    options = {"axis": 1, "epsilon": 0.0, "has_weight": True, "has_bias": False}
    return "layer_norm", options, [a, weight], [(a - a.mean(1, keepdims=True)) / a.std(1, keepdims=True) * weight]


def argmax(count, n, dtype):
    a = normal((count, n), dtype)
    return "argmax", {"axis": 1}, [a], [a.argmax(1)]


def transpose(count, n, dtype):
    a = normal((count, n), dtype).T
    return "strided_copy", {}, [a], [a.copy()]


# Counts leave the last group part empty. Orders reach one thread, a team, and a matrix in scratch.
CASES = [
    (cholesky, 5, 3, "f4"), (cholesky, 5, 9, "c16"), (cholesky, 1, 65, "f8"),
    (solve, 5, 4, "f8"), (solve, 3, 11, "c8"), (solve, 2, 9, "f4", 40, "positive"), (solve, 3, 12, "f8", 2, "factored"),
    (solve, 3, 5, "c8", 3, "triangular"), (solve, 1, 65, "f8"), (inv, 5, 3, "c16"), (inv, 3, 10, "f4"),
    (det, 5, 4, "f8"), (slogdet, 3, 9, "c8"), (cho_logdet, 3, 5, "f8"),
    (matmul, 7, 3, "f8"), (matmul, 3, 9, "c8", 5, 6), (matmul, 1, 35, "f8", 40, 3),
    (eigh, 3, 3, "f4"), (eigh, 3, 6, "c16"), (svd, 3, 3, "f8"), (svd, 3, 7, "f4", 5), (svd, 3, 4, "c16", 6),
    (qr, 5, 3, "f4", 5), (qr, 3, 9, "c16", 7),
    (add, 9, 7, "c8"), (gelu, 3, 5, "f2"), (softmax, 5, 37, "f4"), (layer_norm, 1, 9000, "f4"), (argmax, 5, 70, "f8"),
    (argmax, 1, 66_000, "f4"), (transpose, 35, 40, "f4"),
]  # fmt: skip


def name_of(case):
    return "-".join(map(str, [case[0].__name__, *case[1:]]))

"""Matrices that are hard for a singular value decomposition."""

import numpy as np
from support import random_array


def with_values(values, m, n, dtype, seed):
    """Random singular vectors, and a row of `values` for each matrix."""
    wide = np.result_type(dtype, float)
    u = np.linalg.qr(random_array((len(values), m, min(m, n)), wide, seed))[0]
    v = np.linalg.qr(random_array((len(values), n, min(m, n)), wide, seed + 1))[0]
    return (u * values[:, None, :]) @ v.mT


def hard_matrices(m, n, dtype, count=12, seed=0):
    """A batch of each family, by its name."""
    rng, info, k = np.random.default_rng(seed), np.finfo(dtype), min(m, n)
    plain = random_array((count, m, n), np.result_type(dtype, float), seed)
    depth = rng.uniform(0, 3, (count, 1, 1))
    rows, columns = (float(info.eps) ** (depth * np.linspace(0, 1, length)) for length in (m, n))
    band = np.eye(m, n) + np.eye(m, n, 1 if m >= n else -1)
    scattered = float(info.tiny) ** rng.uniform(0, depth / 3, plain.shape)
    spectra = {
        "repeated": rng.integers(1, 3, (count, k)),
        "clustered": 1 + rng.integers(0, 9, (count, k)) * float(info.eps) ** rng.uniform(0.3, 1, (count, 1)),
        "geometric": float(info.eps) ** (depth[:, 0] * np.linspace(0, 1, k)),
        "deficient": rng.integers(0, 2, (count, k)) * rng.uniform(1, 2, (count, k)),
    }
    families = {
        **{name: with_values(values, m, n, dtype, seed) for name, values in spectra.items()},
        "random": plain,
        "zero": 0 * plain,
        "constant": np.ones((m, n)) * plain[:, :1, :1],
        "small integers": np.round(plain * 0.7),
        "sparse": plain * (rng.random(plain.shape) < 1.5 / max(m, n)),
        "graded down": plain * rows.mT * columns,
        "graded up": plain * rows.mT[:, ::-1] * columns[..., ::-1],
        "graded columns": plain * rng.permuted(columns, axis=-1),
        "scattered": plain * scattered,
        "scattered bidiagonal": band * plain * scattered,
        "bidiagonal with zeros": band * np.round(plain),
        "nearly the identity": np.eye(m, n) + plain * float(info.eps) ** (depth / 2),
        "huge": plain * (float(info.max) / (8 * (m + n))),
        "tiny": plain * (float(info.tiny) * 64),
    }
    return {name: batch.astype(dtype) for name, batch in families.items()}


def widened(*arrays):
    """In more precision and range, so that a check adds no error of its own."""
    return [np.asarray(array, np.clongdouble if np.iscomplexobj(array) else np.longdouble) for array in arrays]


def norms(a):
    return np.sqrt((abs(a) ** 2).sum((-2, -1)))


def assert_small(error, scale, a, label="", slack=8):
    """Each matrix of `error` is within a small multiple of n * eps of its scale."""
    info = np.finfo(a.dtype)
    limit = slack * max(a.shape[-2:]) * (info.eps * scale + info.smallest_subnormal)
    assert (norms(error) <= limit).all(), f"{label} {a.shape}: {(norms(error) / limit).max()} times the limit"


def assert_orthonormal(columns, a, label=""):
    assert_small(columns.conj().mT @ columns - np.eye(columns.shape[-1]), 1, a, label)

"""Gaussian-process regression. The same code runs on buffers with allocdom and on arrays with SciPy."""

import argparse
import timeit

import numpy as np
import scipy.linalg

import allocdom as ad
from allocdom import linalg

LENGTH_SCALE, NOISE = 0.5, 0.01


def covariance(a, b):
    """The squared-exponential kernel."""
    exponent = a @ (b / LENGTH_SCALE**2).T
    exponent -= np.add.reduce(a * a, axis=1, keepdims=True) / (2 * LENGTH_SCALE**2)
    exponent -= np.add.reduce(b * b, axis=1) / (2 * LENGTH_SCALE**2)
    return np.exp(exponent, out=exponent)


def regress(library, log_determinant, x, y, queries):
    """The mean and the variance at the queries, and the log marginal likelihood."""
    k = covariance(x, x)
    diagonal = k.reshape(-1)[:: len(x) + 1]
    diagonal += NOISE
    factor = library.cho_factor(k, lower=True)
    weights, cross = library.cho_solve(factor, y), covariance(x, queries)
    whitened = library.solve_triangular(factor[0], cross, lower=True)
    likelihood = -(y @ weights + log_determinant(factor) + len(x) * np.log(2 * np.pi)) / 2
    return weights @ cross, 1 - np.add.reduce(whitened * whitened), likelihood


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000)
    rng = np.random.default_rng(0)
    x, queries = rng.uniform(-2, 2, (parser.parse_args().points, 2)), rng.uniform(-2, 2, (200, 2))
    data = x, np.sin(2 * x).sum(1) + np.sqrt(NOISE) * rng.standard_normal(len(x)), queries
    dom = ad.Domain("regression", limit="2GiB")
    buffers = [dom.array(each) for each in data]

    def ours():
        return regress(linalg, linalg.cho_logdet, *buffers)

    def theirs():
        return regress(scipy.linalg, lambda factor: 2 * np.log(np.diag(factor[0])).sum(), *data)

    for result, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-7, atol=1e-9)
    fast, slow = (min(timeit.repeat(run, number=1, repeat=15)) for run in (ours, theirs))
    print(f"{len(x):,} points: agrees with SciPy; {fast * 1e3:.2f} ms against {slow * 1e3:.2f} ms, {slow / fast:.1f}×")
    print(f"log marginal likelihood {ours()[2]:.2f}; {dom.stats()}")


if __name__ == "__main__":
    main()

"""Factors a batch of small covariances, and any Matrix Market files given, inside a domain."""

import argparse
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse

import allocdom as ad
from allocdom import linalg


def best_time(function):
    time.sleep(0.15)  # BLAS threads of the work before may still be spinning.
    timer = timeit.Timer(function)
    count = max(1, int(0.01 / timer.timeit(1)))
    return min(timer.repeat(5, count)) / count


def factor_and_report(domain, title, matrices):
    a = domain.array(matrices)
    factor = linalg.cholesky(a, lower=True)
    with factor.read() as lower:
        residual = np.linalg.norm(lower @ lower.conj().mT - matrices) / np.linalg.norm(matrices)
    ours = best_time(lambda: linalg.cholesky(a, lower=True))
    theirs = best_time(lambda: scipy.linalg.cholesky(matrices, lower=True))
    print(
        f"{title:34} residual {residual:.1e}   allocdom {ours * 1e6:9.1f} µs   SciPy {theirs * 1e6:9.1f} µs   "
        f"{theirs / ours:5.1f}×"
    )


def read_matrix(path, limit):
    rows, columns, *_ = scipy.io.mminfo(path)
    if rows != columns or rows == 0:
        raise ValueError(f"a Cholesky factor needs a square matrix, and this is {rows} × {columns}")
    if 16 * rows * columns > limit:
        raise ValueError(f"a dense {rows} × {columns} matrix and its factor do not fit the domain's limit")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Either sparse type will do.
        matrix = scipy.io.mmread(path)
    matrix = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    if np.abs(matrix - matrix.conj().T).max() > 1e-8 * np.abs(matrix).max():
        raise ValueError("the matrix is not symmetric")
    return matrix


def show_refusals(domain):
    covariance = domain.array([[4.0, 2.0], [2.0, 3.0]])
    try:
        linalg.cholesky(covariance, domain=ad.Domain("stranger"))
    except ad.ForeignDomainError as error:
        print(f"\nA foreign buffer is refused:\n  ForeignDomainError: {error}")

    stream = ad.testing.ManualStream("loader")
    ad.copy(covariance, np.eye(2), stream=stream)
    try:
        linalg.cholesky(covariance)
    except ad.BusyError as error:
        print(f"A busy buffer is refused:\n  BusyError: {error}")
    stream.synchronize()
    print("Once the stream is done, its factor is", linalg.cholesky(covariance).numpy().tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="Matrix Market files, or folders of them")
    paths = parser.parse_args().paths
    domain = ad.Domain("demo", limit="4GiB")
    print(f"allocdom {ad.__version__} ({ad.simd_variant()}), SciPy {scipy.__version__}\n")

    samples = np.random.default_rng(0).standard_normal((10_000, 6, 20))
    factor_and_report(domain, "10,000 covariances, 6 × 6", samples @ samples.mT / 20)
    failures = 0
    for path in paths:
        files = sorted(path.glob("*.[mM][tT][xX]*")) if path.is_dir() else []
        for file in files or [path]:
            try:
                matrix = read_matrix(file, domain.limit)
                factor_and_report(domain, f"{file.name}, n = {len(matrix)}", matrix)
            except (OSError, EOFError, ValueError, MemoryError, OverflowError, RuntimeError) as error:
                print(f"{file}: {error}", file=sys.stderr)
                failures += 1

    show_refusals(domain)
    print(f"\n{domain.stats()}\n{domain.pool().stats()}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""`numpy.linalg` on buffers: our kernels, with NumPy's conventions."""

import numpy as np
import pytest
from same_as_numpy import check_same
from support import positive_definite, random_array

import allocdom as ad
from allocdom import linalg

pytestmark = pytest.mark.filterwarnings("error")

# Eigenvectors and singular vectors have a free sign, so they are compared by size.
CALLS = """
    cholesky(p) | cholesky(np.tril(p)) | cholesky(np.triu(p), upper=True) | solve(a, a[..., :1])
    solve(a, v) | solve(a, a) | solve(a, b=v) | solve(a, np.ones(a.shape[-1])) | inv(a) | inv(a=p) | det(a) | slogdet(a)
    eigvalsh(a) | eigvalsh(a, 'U') | eigvalsh(a, UPLO='u') | eigh(a).eigenvalues | eigh(a, 'U').eigenvectors.__abs__()
    svdvals(t) | svd(t).S | svd(t, compute_uv=False) | svd(t, False).U.__abs__() | svd(t.mT).Vh.shape
    svd(p, hermitian=True).S | pinv(t) | pinv(t.mT, 0.3) | pinv(t, rtol=0.3) | pinv(t, rtol=None) | qr(t) | qr(t.mT)
    qr(t, 'complete') | qr(t, 'r') | qr(t.mT, 'r') | qr(t, 'raw') | lstsq(t, np.flip(t[..., 0]))
    lstsq(t.mT, v) | lstsq(a, v, rcond=None) | lstsq(t, t[..., 0] ** 2, 0.5) | lstsq(a, v, -1) | cond(a) | cond(a, 1)
    matrix_rank(t) | matrix_power(a, 3) | matrix_power(a, -2) | matrix_power(a, 0) | matmul(t, a)
    norm(t) | norm(t, axis=-1) | vector_norm(t) | multi_dot([a, a, v]) | lstsq(t, t[::-1] ** 2)
"""
FAILURES = """
    cholesky(a - 9) | inv(a * 0) | solve(a * 0, v) | inv(t) | det(t) | eigh(t) | solve(a, t) | solve(a, v[0, ...])
    inv(a * np.nan) | det(a * np.nan) | solve(a, v * np.nan) | svd(a * np.nan) | inv(a.astype('e')) | qr(a, 'full')
    eigh(a, 'x') | inv(a[:0, :0]) | det(a[:0, :0]) | det(a * 0) | slogdet(a * 0) | cond(a * 0) | pinv(a * 0)
    inv(np.diag(v ** 80)) | solve(np.diag(v ** 80), v) | lstsq(t * 0, t) | lstsq(t, v) | solve(a[:1, :1], v) | inv(v)
    slogdet(a * np.nan)
"""


def split(table):
    return [call.strip() for line in table.strip().splitlines() for call in line.split(" | ")]


def operands(dtype, batch, n):
    def cast(array):
        return np.round(10 * array).astype(dtype) if np.dtype(dtype).kind == "i" else array.astype(dtype)

    wide = np.result_type(dtype, float)
    return {
        "a": cast(random_array((*batch, n, n), wide, 1) + 3 * np.eye(n)),
        "p": cast(positive_definite(batch, n, wide)),
        "t": cast(random_array((*batch, n + 2, n), wide, 2)),
        "v": cast(np.linspace(1, 3, n)),
    }


@pytest.mark.parametrize("call", split(CALLS))
def test_results_are_numpys(call):
    for dtype, batch, n in [("d", (), 3), ("f", (), 9), ("D", (5,), 4), ("F", (), 2), ("i2", (), 3), ("d", (2, 9), 6)]:
        check_same(f"np.linalg.{call}", operands(dtype, batch, n), rtol=2e-6 if dtype in "fF" else 1e-11)


@pytest.mark.parametrize("call", split(FAILURES))
def test_failures_and_odd_input_are_numpys(call):
    with np.errstate(all="ignore"):
        check_same(f"np.linalg.{call}", operands("d", (), 3), rtol=1e-12)


@pytest.mark.parametrize("call", ["inv(a)", "solve(a, a[0])", "cholesky(p)"])
def test_singular_matrices_fail_where_they_fail_in_numpy(call):
    for x, y in np.random.default_rng(0).integers(-4, 5, (40, 2, 3, 2)).astype(float):
        check_same(f"np.linalg.{call}", {"a": x @ y.T, "p": x @ x.T})


@pytest.mark.parametrize(
    "name", ["inv", "cholesky", "det", "slogdet", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "qr"]
)
def test_our_kernel_is_reached(dom, monkeypatch, name):
    calls, original = [], getattr(linalg, name)
    monkeypatch.setattr(linalg, name, lambda *args, **kwargs: calls.append(original(*args, **kwargs)) or calls[-1])
    result = getattr(np.linalg, name)(dom.array(positive_definite((4,), 3)))
    assert (result[0] is calls[0][0]) if isinstance(result, tuple) else result is calls[0] or result is calls[0][0]


def test_refusals_are_ours(dom):
    a = dom.array(np.eye(3))
    with pytest.raises(ad.ForeignDomainError):
        np.linalg.solve(a, ad.Domain().ones(3))
    with a.write(), pytest.raises(ad.MappedError):
        np.linalg.inv(a)
    a.free()
    with pytest.raises(ad.FreedError):
        np.linalg.cholesky(a)

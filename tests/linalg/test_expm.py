import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, LAYOUTS, assert_close, random_array

import allocdom as ad
from allocdom import linalg

EVERY_KERNEL = [((), 1), ((37,), 2), ((), 3), ((2, 9), 7), ((19,), 13), ((), 13), ((3,), 30), ((), 130)]


def precise_expm(a):
    """In the platform's longest floats, with so many terms and halvings that only their rounding is left."""
    halvings = max(0, int(np.frexp(np.abs(a).sum(-1).max())[1]) + 1)
    x, identity = a.astype(np.clongdouble if a.dtype.kind == "c" else np.longdouble) / 2**halvings, np.eye(a.shape[-1])
    result = identity
    for k in range(20, 0, -1):
        result = identity + x @ result / k
    for _ in range(halvings):
        result = result @ result
    return result


def rates(a):
    a = np.abs(a)
    return a - np.diag(a.sum(-1))


FAMILIES = {
    "random": lambda a: a,
    "zero": lambda a: 0 * a,
    "skew": lambda a: a - a.conj().T,
    "decaying": lambda a: -a @ a.conj().T / np.abs(a).max() - np.abs(a).max() * np.eye(len(a)),
    "markov": rates,
    "triangular": np.triu,
    "nilpotent": lambda a: np.triu(a, 1),
    "jordan": lambda a: a[0, 0] * np.eye(len(a)) + np.eye(len(a), k=1),
    "rank one": lambda a: np.outer(a[0], a[-1]) / np.abs(a).max(),
    "badly scaled": lambda a: a * np.outer(*np.logspace([0, 0], [1, -1], len(a)).T),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (21,)])
def test_every_size(variant, dtype, batch):
    for n in [*range(1, 19), 23, 33, 50]:
        a = random_array((*batch[: n < 20], n, n), dtype)
        assert_close(linalg.expm(a), precise_expm(a).astype(dtype), 20 + n)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    n=st.integers(1, 18),
    seed=st.integers(0, 2**32),
    size=st.sampled_from([1e-30, 5e-3, 0.04, 0.18, 0.77, 1, 3, 10, 30]),
)
def test_hard_families(dtype, n, seed, size):
    base = random_array((n, n), dtype, seed)
    base = base * (size / np.abs(base).sum(-1).max())
    a = np.array([family(base.astype(np.result_type(dtype, float))) for family in FAMILIES.values()], dtype)
    a = a[np.abs(np.linalg.eigvals(a)).max(-1) < 80]
    expected = precise_expm(a)
    error = np.abs(linalg.expm(a) - expected).max((-2, -1)) / np.abs(expected).max((-2, -1))
    # The problem's own condition number is at least the norm.
    assert (error <= 8 * np.finfo(dtype).eps * (1 + np.abs(a).sum(-1).max(-1))).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 20])
def test_the_series_is_long_enough_at_every_norm(dtype, n):
    """This matrix's powers are as large as its norm allows."""
    for norm in np.geomspace(1e-4, 2, 150):
        a = np.full((n, n), norm / n, dtype)
        off_the_diagonal = np.expm1(np.longdouble(a[0, 0].real) * n) / n
        assert abs(linalg.expm(a)[0, 1] / off_the_diagonal - 1) < 5 * np.finfo(dtype).eps


@pytest.mark.parametrize("padding", [0, 20])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fast_part_does_not_spoil_a_slow_one(padding, dtype):
    slow, fast = random_array((3, 3), dtype), -1e7 * (np.eye(2) + np.ones((2, 2)))
    a = scipy.linalg.block_diag(slow, fast, np.zeros((padding, padding))).astype(dtype)
    assert_close(linalg.expm(a)[:3, :3], precise_expm(slow).astype(dtype), 30)


@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 1e30), (np.float64, 1e8), (np.float64, 1e300)])
def test_a_large_element_off_the_diagonal(dtype, large):
    expected = np.array([[np.e, large * np.sinh(1)], [0, 1 / np.e]], dtype)
    result = linalg.expm(np.array([[1, large], [0, -1]], dtype))
    np.testing.assert_allclose(result, expected, rtol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_diagonal_of_a_triangular_matrix_is_exact(batch, n, dtype):
    a = np.triu(random_array((*batch, n, n), dtype)) * (1 + 10 * np.eye(n, dtype=dtype))
    for each in a, a.mT.copy():
        result = np.diagonal(linalg.expm(each), 0, -2, -1)
        np.testing.assert_allclose(result, np.exp(np.diagonal(a, 0, -2, -1)), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 13, 20])
def test_a_result_does_not_depend_on_its_neighbours(variant, dtype, n):
    base = random_array((n, n), dtype)
    a = np.array([family(base * size) for size in (1e-3, 0.5, 3) for family in FAMILIES.values()], dtype)
    a[3, 0, -1], a[11, -1, 0], a[12] = np.nan, np.inf, -1e30 * np.eye(n)
    together = linalg.expm(a)
    assert n == 1 or np.isnan(together[[3, 11]]).all()
    for i in {*range(len(a))} - {3, 11}:
        assert together[i].tobytes() == linalg.expm(np.broadcast_to(a[i], a.shape))[7].tobytes()


@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_any_layout(dom, manual, batch, n, dtype):
    a = random_array((*batch, n, n), dtype) / n
    expected = scipy.linalg.expm(a)
    for layout in LAYOUTS.values():
        assert_close(linalg.expm(layout(a)), expected)
        assert_close(linalg.expm(a, out=layout(np.zeros_like(a))), expected)
    buffer = dom.array(a)
    assert linalg.expm(buffer, out=buffer, stream=manual) is buffer
    manual.synchronize()
    assert_close(buffer, expected)


def test_a_large_matrix_has_its_scratch_charged():
    a, dom = random_array((300, 300), np.complex128) / 20, ad.Domain()
    assert_close(linalg.expm(a, domain=dom), scipy.linalg.expm(a))
    assert 2 * a.nbytes < dom.stats().peak < 7 * a.nbytes


def test_shapes_and_dtypes():
    assert linalg.expm(1).tolist() == [[np.e]]
    assert linalg.expm(np.zeros((0, 3, 3))).shape == (0, 3, 3)
    assert [linalg.expm(np.eye(2, dtype=each)).dtype.char for each in "?bhef"] == list("dddff")
    with pytest.raises(ValueError, match="square"):
        linalg.expm(np.zeros((2, 3)))

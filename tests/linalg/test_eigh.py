import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, LAYOUTS, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg

# The unrolled orders, lanes that are mostly empty and full ones, and larger matrices with and without scratch.
EVERY_KERNEL = [((), 1), ((37,), 2), ((), 3), ((70,), 4), ((2, 5), 7), ((), 13), ((9,), 34), ((), 50), ((2,), 150)]


def hermitian(batch, n, dtype=np.float64, seed=0):
    a = random_array((*batch, n, n), dtype, seed)
    return a + a.conj().mT


def widened(array):
    return np.asarray(array, np.result_type(array, np.float64))


def assert_signs_follow_the_convention(v):
    largest = np.take_along_axis(v, np.abs(v).argmax(-2, keepdims=True), -2)
    assert (largest.real > 0).all() and not largest.imag.any()


def assert_decomposes(a, w, v):
    """LAPACK's own tests allow 50 n eps."""
    n, facts = a.shape[-1], np.finfo(a.dtype)
    assert (w.dtype, v.dtype) == (facts.dtype, a.dtype) and (w[..., 1:] >= w[..., :-1]).all()
    assert_signs_follow_the_convention(v)
    size = np.maximum(np.abs(widened(a)).max((-2, -1), keepdims=True), facts.smallest_normal)
    a, w, v = widened(a) / size, widened(w)[..., None, :] / size, widened(v)
    norm = np.maximum(np.abs(a).sum(-1).max(-1), 1)[..., None, None]
    assert (np.abs(a @ v - v * w) / norm).max() <= 4 * n * facts.eps
    assert np.abs(v.conj().mT @ v - np.eye(v.shape[-1])).max() <= 4 * (n + 1) * facts.eps


def with_values(values, rng, dtype):
    q = np.linalg.qr(random_array((len(values),) * 2, np.result_type(dtype, float), rng))[0]
    return q * values @ q.conj().T


def tridiagonal(diagonal, couplings):
    return np.diag(diagonal) + np.diag(couplings, 1) + np.diag(couplings, -1)


def graded(n, rng, dtype, order):
    scales = np.logspace(0, -rng.uniform(1, -np.log10(np.finfo(dtype).tiny) / 2), n)
    return hermitian((), n, dtype, rng) * np.outer(*[order(scales)] * 2)


FAMILIES = {
    "random": lambda n, rng, dtype: hermitian((), n, dtype, rng),
    "zero": lambda n, rng, dtype: np.zeros((n, n)),
    "ones": lambda n, rng, dtype: np.ones((n, n)),
    "diagonal": lambda n, rng, dtype: np.diag(rng.integers(-2, 3, n)),
    "repeated": lambda n, rng, dtype: with_values(rng.choice([-1, 1, 2], n), rng, dtype),
    "clustered": lambda n, rng, dtype: with_values(1 + np.finfo(dtype).eps * rng.integers(0, 30, n), rng, dtype),
    "low rank": lambda n, rng, dtype: with_values(rng.random(n) * (rng.random(n) < 0.3), rng, dtype),
    "geometric": lambda n, rng, dtype: with_values(np.logspace(0, -20, n), rng, dtype),
    "graded down": lambda n, rng, dtype: graded(n, rng, dtype, np.array),
    "graded up": lambda n, rng, dtype: graded(n, rng, dtype, np.flip),
    "graded anyhow": lambda n, rng, dtype: graded(n, rng, dtype, rng.permutation),
    "sparse": lambda n, rng, dtype: hermitian((), n, dtype, rng) * (rng.random((n, n)) < 0.2),
    "zero diagonal": lambda n, rng, dtype: tridiagonal(np.zeros(n), 10 ** rng.uniform(-30, 0, n - 1)),
    "wilkinson": lambda n, rng, dtype: tridiagonal(np.abs(np.arange(n) - (n - 1) / 2), np.ones(n - 1)),
    "glued": lambda n, rng, dtype: tridiagonal(np.arange(n) % 3, np.where(np.arange(1, n) % 3, 1, 1e-7)),
    "wild": lambda n, rng, dtype: (
        hermitian((), n, dtype, rng) * np.finfo(dtype).tiny ** rng.random((n, n)) ** rng.choice([1, 4])
    ),
}


def hard_batch(n, dtype, seed):
    rng = np.random.default_rng(seed)
    a = np.array([family(n, rng, dtype) for family in FAMILIES.values()]).astype(dtype)
    return (a + a.conj().mT) / 2


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (21,)])
def test_every_size(variant, dtype, batch):
    for n in [*range(1, 19), 21, 24, 29, 33, 41] + [65, 131, 301] * (not batch):
        a = hermitian(batch, n, dtype)
        w, v = linalg.eigh(a)
        assert_decomposes(a, w, v)
        assert_close(linalg.eigvalsh(a), w, 4 * n)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    n=st.integers(1, 12) | st.integers(13, 36), seed=st.integers(0, 2**32), scale=st.sampled_from([-1, -0.5, 0, 0.5, 1])
)
def test_hard_families_at_every_scale(dtype, n, seed, scale):
    a, facts = hard_batch(n, dtype, seed), np.finfo(dtype)
    exponent = int(scale * (facts.maxexp - 10 if scale > 0 else 12 - facts.minexp))
    a = (widened(a) * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)).astype(dtype)
    assert_decomposes(a, *linalg.eigh(a))
    for alone in a if n > 16 else []:
        assert_decomposes(alone, *linalg.eigh(alone))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 3, 4, 5, 6, 9, 16])
def test_a_result_does_not_depend_on_its_neighbours(variant, dtype, n):
    a = np.concatenate([hard_batch(n, dtype, seed) for seed in range(3)])
    a[5] = np.nan
    together = linalg.eigh(a, check_finite=False)
    for i in {*range(len(a))} - {5}:
        for whole, alone in zip(together, linalg.eigh(a[i]), strict=True):
            assert whole[i].tobytes() == alone.tobytes()


def test_a_small_block_keeps_its_digits():
    for dtype, small in (np.float32, 1e-10), (np.float64, 1e-100):
        block = positive_definite((), 3, dtype)
        values = linalg.eigvalsh(scipy.linalg.block_diag(block * dtype(small), block))
        assert_close(values[:3] / dtype(small), np.linalg.eigvalsh(block))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("n", [2, 3, 8, 40])
def test_entries_of_equal_magnitude_keep_the_convention(dtype, n):
    circulants = np.array([scipy.linalg.circulant(row) for row in random_array((20, n), dtype)])
    for a in circulants + circulants.conj().mT:
        assert_decomposes(a, *linalg.eigh(a))
        assert_signs_follow_the_convention(linalg.eigh(a, subset_by_index=[0, n - 1])[1])


@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("lower", [True, False])
def test_only_one_triangle_is_used_in_any_layout(batch, n, dtype, lower):
    a = hermitian(batch, n, dtype)
    unused = np.triu(np.ones((n, n), bool), 1)
    given = np.where(unused if lower else unused.T, 1e30, a + 7j * np.eye(n, dtype=dtype) if a.dtype.kind == "c" else a)
    for layout in LAYOUTS.values():
        assert_decomposes(a, *linalg.eigh(layout(given), lower=lower))
        out = layout(np.zeros((*batch, n, 1), a.real.dtype))[..., 0], layout(np.zeros_like(a))
        assert linalg.eigh(given, lower=lower, out=out)[1] is out[1]
        assert_decomposes(a, *out)


@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("problem_type", [1, 2, 3])
def test_generalized_problems(batch, n, dtype, problem_type):
    a, b = hermitian(batch, n, dtype), positive_definite(batch[1:], n, dtype, seed=1)
    for lower, triangle in (True, np.tril), (False, np.triu):
        w, v = linalg.eigh(triangle(a), triangle(b), lower=lower, type=problem_type)
        assert_close(w, scipy.linalg.eigvalsh(a, b, type=problem_type), 20 * n)
        assert_close(linalg.eigvalsh(triangle(a), triangle(b), lower=lower, type=problem_type), w, 20 * n)
        left, right = {1: (a @ v, b @ v), 2: (a @ b @ v, v), 3: (b @ a @ v, v)}[problem_type]
        assert_close(left, right * w[..., None, :], 20 * n)
        gram = v.conj().mT @ (np.linalg.inv(b) if problem_type == 3 else b) @ v
        assert_close(gram, np.broadcast_to(np.eye(n, dtype=dtype), a.shape), 20 * n)
        assert_signs_follow_the_convention(v)


@pytest.mark.parametrize("n", [3, 100])
def test_a_bad_b_is_named(n):
    b = positive_definite((6,), n)
    b[4, 1, 1] = -1
    with pytest.raises(ad.NotPositiveDefiniteError, match=r"matrix 4 of the batch .* order 2") as caught:
        linalg.eigh(hermitian((), n), b)
    assert caught.value.info.tolist() == [0, 0, 0, 0, 2, 0]


@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize("generalized", [False, True])
def test_subsets_are_parts_of_the_whole(dom, manual, batch, n, dtype, generalized):
    rng = np.random.default_rng(0)
    a = np.reshape([with_values(np.arange(n), rng, dtype) for _ in np.ndindex(batch)], (*batch, n, n)).astype(dtype)
    b = np.eye(n, dtype=dtype) if generalized else None
    first, last = n // 3, n // 2
    expected = [each[..., first : last + 1] for each in linalg.eigh(a, b)]
    bounds = first - 0.5, last + 0.5
    queued = linalg.eigh(dom.array(a), b, subset_by_index=[first, last], stream=manual)
    out = tuple(map(dom.empty_like, queued))
    linalg.eigh(dom.array(a), b, subset_by_value=bounds, out=out, stream=manual)
    assert [each.shape for each in queued] == [each.shape for each in expected]
    manual.synchronize()
    for w, v in queued, out, linalg.eigh(dom.array(a), b, subset_by_value=bounds):
        assert_close(w, expected[0], 20 * n)
        assert_close(v, expected[1], 100 * n)
    assert_close(linalg.eigvalsh(a, b, subset_by_value=bounds), expected[0], 20 * n)
    assert linalg.eigh(a, b, subset_by_value=[-np.inf, -1])[1].shape == (*batch, n, 0)


@pytest.mark.parametrize("n", [3, 100])
def test_subsets_by_value_need_one_count(dom, manual, n):
    a = np.diag(np.arange(n, dtype=float)) + np.reshape([0, 0, 1], (3, 1, 1)) * np.eye(n)
    assert linalg.eigvalsh(a[0], subset_by_value=[0, 2]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="from 1 to 2 eigenvalues"):
        linalg.eigh(a, subset_by_value=[-1, 1.5])
    with pytest.raises(ValueError, match="matrix 2 of the batch"):
        linalg.eigvalsh(a, subset_by_value=[-1, 1.5], out=np.empty((3, 2)))
    with pytest.raises(TypeError, match="with stream=, pass out="):
        linalg.eigh(dom.array(a), subset_by_value=[-1, 1.5], stream=manual)


@pytest.mark.parametrize("n", [1, 2, 3, 9, 100, 135])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite(n, dtype, bad):
    for place in (0, 0), (-1, 0), (-1, -1):
        a = hermitian((5,), n, dtype)
        a[(2, *place)] = bad
        with pytest.raises(ValueError, match="infs or NaNs"):
            linalg.eigh(a)
        w, v = linalg.eigh(a, check_finite=False)
        assert np.isnan(w[2]).all() and np.isnan(v[2]).all()
        assert_decomposes(*(np.delete(each, 2, 0) for each in (a, w, v)))


def test_empty_problems():
    assert [each.shape for each in linalg.eigh(np.zeros((0, 3, 3)))] == [(0, 3), (0, 3, 3)]
    assert [each.shape for each in linalg.eigh(np.zeros((0, 3, 3)), subset_by_index=[0, 1])] == [(0, 2), (0, 3, 2)]
    assert linalg.eigvalsh(np.zeros((4, 0, 0))).shape == (4, 0)


@pytest.mark.parametrize(("batch", "n"), [((500,), 3), ((), 100)])
def test_the_vectors_may_replace_the_matrix(dom, batch, n):
    a = hermitian(batch, n)
    buffer = dom.array(a)
    w, v = linalg.eigh(buffer, out=(dom.empty((*batch, n)), buffer))
    assert v is buffer
    assert_decomposes(a, w.numpy(), v.numpy())


def test_scratch_is_charged_and_does_not_grow_with_the_batch():
    scratch = []
    for count in 1, 10:
        dom = ad.Domain()
        results = linalg.eigh(hermitian((count,), 200), domain=dom)
        scratch.append(dom.stats().peak - sum(each.nbytes for each in results))
    assert scratch[0] == scratch[1] > 0

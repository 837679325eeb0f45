import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from singular_cases import assert_small, hard_matrices, norms, widened, with_values
from support import DTYPES, assert_close, random_array

from allocdom import linalg

SHAPES = [(1, 1), (1, 3), (4, 1), (2, 2), (3, 3), (9, 3), (4, 7), (16, 16), (30, 11), (66, 60), (60, 66)]


def with_rank(m, n, dtype, count=5):
    """Matrices of every rank, whose small values are far below any cutoff used here."""
    ranks = np.linspace(min(m, n), 0, count).astype(int)
    values = (np.arange(min(m, n)) < ranks[:, None]) * np.linspace(2, 1, min(m, n))
    return with_values(values, m, n, dtype, 0).astype(dtype), ranks


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_pinv_agrees_with_scipy(variant, dtype, m, n):
    a, ranks = with_rank(m, n, dtype)
    inverse, rank = linalg.pinv(a, rtol=1e-4, return_rank=True)
    assert_close(inverse, scipy.linalg.pinv(a, rtol=1e-4), slack=200)
    np.testing.assert_array_equal(rank, ranks)
    assert_close(linalg.pinv(a[0]), inverse[0], slack=200)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), SHAPES)
@pytest.mark.parametrize("driver", [None, "gelss", "gelsy"])
def test_lstsq_agrees_with_scipy(dtype, m, n, driver):
    a, ranks = with_rank(m, n, dtype)
    for b in (random_array((m,), dtype), random_array((len(a), m, 5), dtype), random_array((2, 1, m, 1), dtype)):
        x, residues, rank, s = linalg.lstsq(a, b, 1e-4, lapack_driver=driver)
        expected = scipy.linalg.lstsq(a, b, 1e-4, lapack_driver=driver)
        assert_close(x, expected[0], slack=400)
        np.testing.assert_allclose(residues, expected[1], rtol=1e-3, atol=1e-5, strict=True)
        assert (rank == ranks).all()
        assert s is None if driver == "gelsy" else s.shape == expected[3].shape
        if s is not None:
            assert_close(s, expected[3])


def check_backward_error(a, seed):
    """A consistent system is solved with a small residual, however ill-conditioned it is."""
    known = random_array((len(a), a.shape[-1], 2), a.dtype, seed) / (4 * a.shape[-1])
    b = a @ known
    exact, x, wide_b = widened(a, linalg.lstsq(a, b)[0], b)
    assert_small(exact @ x - wide_b, norms(exact) * (norms(x) + norms(known)), a)


def check_penrose(a):
    exact, x = widened(a, linalg.pinv(a))
    condition = norms(exact) * norms(x)
    assert_small(exact @ x @ exact - exact, norms(exact) * (1 + condition), a)
    assert_small(x @ exact @ x - x, norms(x) * condition, a)
    for projector in (exact @ x, x @ exact):
        assert_small(projector - projector.conj().mT, condition, a)


@given(st.integers(1, 14), st.integers(1, 14), st.sampled_from(DTYPES), st.integers(0, 1 << 30))
def test_hard_families(m, n, dtype, seed):
    families = hard_matrices(m, n, dtype, 2, seed)
    check_backward_error(np.concatenate(list(families.values())), seed)
    a = np.concatenate([batch for batch in families.values()])
    check_penrose(a[norms(*widened(a)) > np.finfo(dtype).tiny / np.finfo(dtype).eps])  # The rest may overflow.


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_and_b_may_be_at_either_end_of_the_range(variant, dtype):
    a, b, far = random_array((5, 6, 3), dtype), random_array((5, 6, 2), dtype), np.finfo(dtype).maxexp - 10
    expected = linalg.lstsq(a, b)[0]
    for of_a, of_b in [(far, far), (-far, -far), (far, 0), (-far, 0), (0, far), (0, -far)]:
        assert_close(linalg.lstsq(a * 2.0**of_a, b * 2.0**of_b)[0] * 2.0 ** (of_a - of_b), expected)
        assert_close(linalg.pinv(a * 2.0**of_a) * 2.0**of_a @ b, expected)


@pytest.mark.parametrize("n", [4, 80])
def test_cutoffs(n):
    a = with_values(np.array([[8, 4, 2] + [1] * (n - 3)]), n, n, float, 0)[0]
    for options, rank in [
        ({}, n),
        ({"atol": 1.5}, 3),
        ({"rtol": 0.3}, 2),
        ({"atol": 2, "rtol": 0.3}, 1),
        ({"atol": 9}, 0),
    ]:
        inverse, found = linalg.pinv(a, return_rank=True, **options)
        assert found == rank
        assert_close(inverse, scipy.linalg.pinv(a, **options), slack=500)
    for cond in (None, 0, 0.3, 2):
        assert linalg.lstsq(a, a[0], cond)[2] == scipy.linalg.lstsq(a, a[0], cond)[2]


@pytest.mark.parametrize("shape", [(5, 3), (120, 90)])
def test_no_right_hand_sides(shape):
    a = random_array(shape)
    x, residues, rank, s = linalg.lstsq(a, np.zeros((shape[0], 0)))
    assert (x.shape, residues.shape, rank) == ((shape[1], 0), (0,), shape[1])
    assert_close(s, scipy.linalg.svdvals(a))


def test_no_unknowns_in_a_batch():
    x, residues, rank, s = linalg.lstsq(np.zeros((2, 3, 0)), [[1], [2], [2]])
    assert (x.shape, residues.tolist(), rank.tolist(), s.shape) == ((2, 0, 1), [[9], [9]], [0, 0], (2, 0))


@pytest.mark.parametrize("shape", [(5, 3), (120, 90)])
def test_b_is_checked_too(shape):
    b = np.ones(shape[0])
    b[-1] = np.nan
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.lstsq(random_array(shape), b)
    assert np.isnan(linalg.lstsq(random_array(shape), b, check_finite=False)[0]).all()


def test_a_batch_of_vectors_gets_advice():
    with pytest.raises(ValueError, match=r"b\[\.\.\., None\]"):
        linalg.lstsq(np.ones((7, 4, 2)), np.ones((7, 4)))

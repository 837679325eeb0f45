import numpy as np
import pytest
import scipy.linalg
from support import DTYPES, LAYOUTS, assert_close, random_array

from allocdom import linalg

# A batch and an order, for every kernel.
SIZES = [((), 1), ((), 4), ((), 13), ((), 70), ((21,), 2), ((2, 9), 3), ((35,), 7), ((17,), 16), ((9,), 32), ((3,), 40)]
every_size = pytest.mark.parametrize(("batch", "n"), SIZES)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
pytestmark = pytest.mark.filterwarnings("error")


def nearly_unitary(batch, n, dtype):
    """It needs pivoting everywhere, yet its determinant and its solutions are well conditioned."""
    return (1.1 * np.linalg.qr(random_array((*batch, n, n), dtype))[0]).astype(dtype)


@every_dtype
@every_size
def test_determinants(variant, dtype, batch, n):
    a = nearly_unitary(batch, n, dtype)
    exact = np.linalg.slogdet(a.astype(np.result_type(dtype, float)))
    tolerance = 20 * n * np.finfo(dtype).eps
    for layout in LAYOUTS.values():
        det, (sign, logabsdet) = linalg.det(layout(a)), linalg.slogdet(layout(a))
        assert (det.dtype, sign.dtype, logabsdet.dtype) == (exact.sign.dtype, a.dtype, a.real.dtype)
        np.testing.assert_allclose(det, exact.sign * np.exp(exact.logabsdet), rtol=tolerance)
        np.testing.assert_allclose((sign, logabsdet), exact, rtol=0, atol=tolerance)


@every_dtype
@pytest.mark.parametrize(("batch", "n"), [((), 4), ((17,), 4), ((), 40)])
def test_determinants_at_the_ends_of_the_range(variant, dtype, batch, n):
    large, small = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    for diagonal in ([large] * n, [small] * n, [large] * (n // 2) + [1 / large] * (n // 2)):
        a = np.tile(np.diag(diagonal).astype(dtype), (*batch, 1, 1))
        expected = np.log(np.array(diagonal, float)).sum()
        np.testing.assert_allclose(linalg.slogdet(a).logabsdet, expected, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(linalg.det(a), 1, rtol=1e-4)


@every_size
def test_singular_matrices_and_nan(variant, batch, n):
    a = nearly_unitary(batch, n, float)
    a[..., n // 2] = 0
    assert not np.any(linalg.det(a))
    assert np.all(linalg.slogdet(a).sign == 0)
    assert np.all(linalg.slogdet(a).logabsdet == -np.inf)
    with pytest.warns(scipy.linalg.LinAlgWarning, match=f"Diagonal number {n // 2 + 1} is exactly zero"):
        assert np.isfinite(linalg.lu_factor(a)[0]).all()
    a = nearly_unitary(batch, n, float)
    a[..., -1, 0] = np.nan
    assert np.isnan(linalg.slogdet(a).logabsdet).all()
    assert np.isnan(linalg.det(a, check_finite=False)).all()
    for function in (linalg.det, linalg.lu_factor):
        with pytest.raises(ValueError, match="infs or NaNs"):
            function(a)


def test_empty_matrices_and_other_byte_orders():
    assert linalg.det(np.empty((2, 0, 0))).tolist() == [1, 1]
    assert linalg.slogdet(np.empty((0, 0))) == (1, 0)
    assert linalg.det(np.array([[2, 1], [1, 3]], ">f8")) == 5


@every_dtype
@every_size
@pytest.mark.parametrize("extra", [(0, 0), (3, 0), (0, 2)])
def test_factors_and_pivots_are_lapacks(variant, dtype, batch, n, extra):
    a = random_array((*batch, n + extra[0], n + extra[1]), dtype)
    expected, pivots = scipy.linalg.lu_factor(a)
    for layout in LAYOUTS.values():
        lu, piv = linalg.lu_factor(layout(a))
        np.testing.assert_array_equal(piv, pivots, strict=True)
        assert_close(lu, expected, 50 * n)


@every_dtype
@every_size
@pytest.mark.parametrize("trans", [0, 1, 2])
def test_lu_solve(variant, dom, dtype, batch, n, trans):
    a = nearly_unitary(batch, n, dtype)
    lu, piv = linalg.lu_factor(a)
    for b in (random_array((n,), dtype, 1), random_array((*batch, n, 7), dtype, 1)):
        expected = np.linalg.solve((a, a.mT, a.conj().mT)[trans], b)
        assert_close(linalg.lu_solve((dom.array(lu), dom.array(piv)), b, trans), expected, 200)
        right = LAYOUTS["columns"](b) if b.ndim > 1 else b
        assert_close(linalg.lu_solve((LAYOUTS["columns"](lu), piv.astype(int)), right, trans), expected, 200)


@pytest.mark.parametrize("n", [3, 70])
@pytest.mark.parametrize("pivot", [-1, 70, 2**31 - 1])
def test_pivots_out_of_range_are_refused(n, pivot):
    with pytest.raises(ValueError, match=r"piv\[1\] is out of range"):
        linalg.lu_solve((np.eye(n), [0, pivot, *range(2, n)]), np.ones(n))


@pytest.mark.parametrize("pivot", [-(2**31), -1, 30, 2**31 - 1])
def test_pivots_out_of_range_move_nothing_outside_a_batch(variant, pivot):
    pivots = np.tile(np.arange(30, dtype=np.int32), (20, 1))
    pivots[7, 1] = pivot
    with pytest.raises(ValueError, match="out of range"):
        linalg.lu_solve((np.tile(np.eye(30), (20, 1, 1)), pivots), np.ones((20, 30, 5)))


@every_dtype
@pytest.mark.parametrize("shape", [(300, 3), (2, 257), (128, 7), (7, 33)])
def test_thin_matrices_in_any_layout(variant, dtype, shape):
    a = random_array(shape, dtype)
    expected, expected_pivots = scipy.linalg.lu_factor(a)
    for layout in LAYOUTS.values():
        lu, pivots = linalg.lu_factor(layout(a))
        assert_close(lu, expected)
        np.testing.assert_array_equal(pivots, expected_pivots)


def test_a_read_only_input_is_never_written(dom):
    a = dom.array(nearly_unitary((), 40, float)).T
    kept = a.numpy()
    for function in (linalg.lu_factor, linalg.det, linalg.inv):
        function(np.asarray(a), overwrite_a=True)
    np.testing.assert_array_equal(a.numpy(), kept)


@every_dtype
@pytest.mark.parametrize("n", [3, 12])
def test_a_result_does_not_depend_on_its_neighbours(dtype, n):
    a, b = random_array((37, n, n), dtype), random_array((n,), dtype)
    others = a.copy()
    others[1:-1] *= np.finfo(dtype).max / 8
    for function in (linalg.det, lambda a: linalg.lu_factor(a)[0], lambda a: linalg.solve_ex(a, b)[0]):
        np.testing.assert_array_equal(function(a)[[0, -1]], function(others[::-1])[[-1, 0]])

import ml_dtypes
import numpy as np
import pytest
import scipy.io
from support import DATA, DTYPES, LAYOUTS, S_LOWER, S, assert_close, positive_definite

import allocdom as ad
from allocdom import linalg

# Both sides of every change of kernel.
SIZES = [*range(1, 20), 23, 31, 32, 33, 48, 49, 64, 65, 100, 130]
EVERY_KERNEL = [((), 2), ((), 9), ((), 40), ((), 400), ((37,), 3), ((19,), 13), ((17,), 50)]


def reference(a, lower):
    factor = np.linalg.cholesky(a)
    return factor if lower else factor.conj().mT


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (1,), (3,), (21,)])
def test_every_size(variant, dtype, batch):
    for n in SIZES:
        a = positive_definite(batch, n, dtype)
        for lower in (False, True):
            factor = linalg.cholesky(a, lower)
            assert_close(factor, reference(a, lower))
            assert not (np.triu(factor, 1) if lower else np.tril(factor, -1)).any()


@pytest.mark.parametrize(("dtype", "n"), [("D", 176), ("D", 177), ("F", 248), ("F", 249), ("d", 336), ("d", 337)])
def test_orders_that_fill_the_workspace(variant, dtype, n):
    a = positive_definite((2,), n, dtype)
    for layout, lower in [("C", True), ("F", False), ("spaced", True)]:
        assert_close(linalg.cholesky(LAYOUTS[layout](a), lower), reference(a, lower))


@pytest.mark.parametrize("n", [3, 30, 300])
@pytest.mark.parametrize("lower", [False, True])
def test_the_diagonal_is_taken_as_real(variant, n, lower):
    a = positive_definite((), n, complex)
    factor = linalg.cholesky(a + 5j * np.eye(n), lower)
    assert_close(factor, reference(a, lower))
    assert not factor.diagonal().imag.any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "n"), [*EVERY_KERNEL, ((2, 9, 3), 5), ((2,), 340)])
def test_any_strides_in_and_out(variant, dom, dtype, batch, n):
    a = positive_definite(batch, n, dtype)
    for lower in (False, True):
        expected = reference(a, lower)
        for layout in LAYOUTS.values():
            assert_close(linalg.cholesky(dom.adopt(layout(a)), lower), expected)
            out = layout(np.full_like(a, np.nan))
            assert linalg.cholesky(a, lower, out=out) is out
            assert_close(out, expected)
            assert out.base is None or np.isnan(out.base).sum() == out.base.size - out.size
            assert_close(linalg.cholesky(layout(a), lower, overwrite_a=True), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "n"), EVERY_KERNEL)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_numbers_that_are_not_finite(variant, dtype, batch, n, bad):
    for row, column in [(0, n - 1), (n - 1, 0), (n - 1, n - 1), (0, 0)]:
        a = positive_definite(batch, n, dtype)
        a.reshape(-1, n, n)[-1, row, column] = bad
        original = a.copy()
        for overwrite in (False, True):
            with pytest.raises(ValueError, match="infs or NaNs"):
                linalg.cholesky(a, overwrite_a=overwrite)
        np.testing.assert_array_equal(a, original)
        if row > column:
            assert np.isfinite(linalg.cholesky(a, check_finite=False)).all()
        else:
            with pytest.raises(ad.NotPositiveDefiniteError):
                linalg.cholesky(a, check_finite=False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 13, 50, 350])
def test_info_is_the_first_bad_minor(variant, dtype, n):
    a = positive_definite((19 if n < 100 else 3,), n, dtype)
    good, expected = reference(a, True), np.zeros(len(a), np.int32)
    for matrix, order in [(0, n), (2, 2)]:
        a[matrix, order - 1, order - 1] = -1
        expected[matrix] = order
    factor, info = linalg.cholesky_ex(a, lower=True)
    np.testing.assert_array_equal(info, expected, strict=True)
    assert_close(factor[expected == 0], good[expected == 0])
    assert np.isnan(factor[expected != 0]).all()


def test_a_failed_batch_names_its_matrices(dom):
    batch = dom.array([S, -S, S, -S])
    with pytest.raises(ad.NotPositiveDefiniteError, match="matrices 1, 3 of the batch") as caught:
        linalg.cholesky(batch)
    assert caught.value.info.tolist() == [0, 1, 0, 1]
    assert dom.stats().in_use == batch.nbytes
    with pytest.raises(ad.NotPositiveDefiniteError, match=r"\(0, 1\), \(1, 1\)"):
        linalg.cholesky(batch.reshape(2, 2, 2, 2))
    factor, info = linalg.cholesky_ex(batch, lower=True)
    assert list(info) == [0, 1, 0, 1]
    assert_close(factor[2], S_LOWER)


def test_only_the_named_triangle_is_used_and_the_other_is_zero(dom):
    a = dom.array([[4.0, 100], [2, 3]])
    dom.full((2, 2), np.nan)
    np.testing.assert_array_equal(linalg.cholesky(a, lower=True).numpy(), S_LOWER)


@pytest.mark.parametrize("order", "CF")
def test_a_hermitian_upper_factor(order):
    a = np.array([[2, 1j], [-1j, 2]], order=order)
    upper = linalg.cholesky(a)
    assert_close(upper.conj().T @ upper, a)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty(dom, shape):
    assert linalg.cholesky(dom.empty(shape)).shape == shape
    assert linalg.cholesky_ex(dom.empty(shape))[1].numpy().tolist() == np.zeros(shape[:-2]).tolist()


@pytest.mark.parametrize(
    ("given", "computed"),
    [*zip("?bhieqgG", "fffdfddD", strict=True), (">f4", "f"), (ml_dtypes.bfloat16, "f")],
)
def test_dtypes_promote_as_in_scipy(given, computed):
    assert_close(linalg.cholesky(np.eye(3).astype(given)), np.eye(3, dtype=computed))


def test_overwriting(dom):
    a = dom.array(S)
    for frozen in (a.as_readonly(), np.asarray(a)):
        assert_close(linalg.cholesky(frozen, True, True), S_LOWER)
    np.testing.assert_array_equal(a.numpy(), S)
    assert linalg.cholesky(a, True, True).address == a.address
    assert_close(a, S_LOWER)


def test_out_may_overlap_the_input(dom):
    batch = positive_definite((41,), 4)
    buffer = dom.array(batch)
    linalg.cholesky(buffer[:-1], out=buffer[1:])
    assert_close(buffer[1:], reference(batch[:-1], False))


def test_bad_shapes_write_nothing(dom):
    out = dom.zeros((3, 2, 2))
    for a in (np.ones((2, 3)), np.ones(4), [S, S]):
        with pytest.raises(ValueError, match="shape"):
            linalg.cholesky(a, out=out)
    with pytest.raises(TypeError, match="cannot hold"):
        linalg.cholesky(S, out=np.zeros((2, 2), int))
    assert not out.numpy().any()
    assert linalg.cholesky(4.0).tolist() == [[2]]


@pytest.mark.parametrize("scale", [1e-300, 1e-310, 1e300])
def test_extreme_scales(variant, scale):
    for a in (S, np.tile(S, (16, 1, 1))):
        np.testing.assert_allclose(linalg.cholesky(a * scale, True), reference(a, True) * np.sqrt(scale), 1e-12)


@pytest.mark.skipif(not (DATA / "matrices").is_dir(), reason="no matrix data")
def test_real_matrices():
    for path in (DATA / "matrices").glob("*.mtx"):
        a = scipy.io.mmread(path).toarray()
        factor = linalg.cholesky(a, lower=True)
        assert np.linalg.norm(factor @ factor.conj().T - a) < 1e-15 * np.linalg.norm(a), path.name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [16, 32, 48, 55])
def test_long_batches_of_middling_matrices(variant, dtype, n):
    a = positive_definite((67,), n, dtype)
    for layout in LAYOUTS.values():
        assert_close(linalg.cholesky(layout(a), lower=True), np.linalg.cholesky(a))
    a[-1, -1, -1] = np.nan
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.cholesky(a)

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, LAYOUTS, assert_close, random_array

import allocdom as ad
from allocdom import linalg

MODES = ["full", "economic", "r", "raw"]


def flat(results):
    return [leaf for item in results for leaf in (item if isinstance(item, tuple) else [item])]


def hard_matrix(family, m, n, dtype, seed):
    a, limits = random_array((m, n), dtype, seed), np.finfo(dtype)
    grades = np.logspace(0, 0.9 * np.log10(limits.tiny), max(m, n)).astype(limits.dtype)
    return {
        "random": lambda: a,
        "zero": lambda: 0 * a,
        "rank one": lambda: np.outer(a[:, 0], a[0]),
        "repeated columns": lambda: a[:, np.arange(n) // 2],
        "zero columns": lambda: a * (np.arange(n) % 2).astype(dtype),
        "triangular": lambda: np.triu(a),
        "nearly triangular": lambda: np.triu(a) + limits.tiny * a,
        "graded rows": lambda: a * grades[:m, None],
        "graded columns": lambda: a * grades[:n][::-1],
        "huge": lambda: a * (limits.max / 256),
        "tiny": lambda: a * (limits.tiny / limits.eps),
    }[family]()


FAMILIES = [
    "random", "zero", "rank one", "repeated columns", "zero columns", "triangular", "nearly triangular", "graded rows",
    "graded columns", "huge", "tiny",
]  # fmt: skip


def hard_batch(m, n, dtype, seed=0):
    return np.stack([hard_matrix(family, m, n, dtype, seed) for family in FAMILIES])


def check_factors(a, q, r):
    """Householder's method is backward stable for each column on its own."""
    limits, wide = np.finfo(a.dtype), np.clongdouble
    bound = 4 * max(a.shape[-2:]) * limits.eps
    assert np.abs(q.conj().mT @ q - np.eye(q.shape[-1])).max() <= bound
    residuals = np.abs(q.astype(wide) @ r.astype(wide) - a).max(-2)
    assert (residuals <= bound * (np.abs(a).max(-2).astype(np.longdouble) + limits.tiny)).all()
    assert not np.tril(r, -1).any()
    assert not np.diagonal(r, 0, -2, -1).imag.any()


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from(DTYPES), st.sampled_from(MODES[:2]), st.integers(0, 99))
def test_hard_families(m, n, dtype, mode, seed):
    a = hard_batch(m, n, dtype, seed)
    check_factors(a, *linalg.qr(a, mode=mode))
    q, r, order = linalg.qr(a, mode=mode, pivoting=True)
    assert (np.sort(order) == np.arange(n)).all()
    check_factors(np.take_along_axis(a, order[:, None], -1), q, r)
    diagonal = np.abs(np.diagonal(r, 0, -2, -1))
    assert (diagonal[:, 1:] * 0.999 <= diagonal[:, :-1] + np.finfo(dtype).tiny).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(45, 45), (37, 61), (70, 29), (1201, 7)])
def test_hard_families_one_matrix_at_a_time(variant, dtype, shape):
    for a in hard_batch(*shape, dtype):
        check_factors(a, *linalg.qr(a, mode="full" if shape[0] < 100 else "economic"))


@pytest.mark.parametrize("rows", [4000, 400_000])
def test_long_columns_of_like_numbers_are_as_accurate_as_in_lapack(rows):
    a = np.c_[np.ones(rows), 0.3 + np.arange(rows) % 2 / 100, np.linspace(1, 2, rows)].astype("f")
    factors = [qr(a, mode="economic") for qr in (linalg.qr, scipy.linalg.qr)]
    ours, theirs = (np.abs(q.astype(float) @ r - a).max() for q, r in factors)
    assert ours <= max(2 * theirs, 4096 * np.finfo("f").eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [150, 450])
def test_large_matrices_match_lapack(dtype, n):
    a = random_array((n + 3, n), dtype)
    for ours, theirs in zip(linalg.qr(a), scipy.linalg.qr(a), strict=True):
        assert_close(ours, theirs, 1000)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pivoting", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_signs_and_pivots_are_lapacks(variant, dtype, mode, pivoting):
    for shape in [(19, 1, 1), (19, 3, 3), (5, 9, 2), (2, 3, 4, 7), (17, 16, 16), (9, 33, 18), (6, 6), (2, 70, 90)]:
        a = random_array(shape, dtype)
        results, expected = (flat(qr(a, mode=mode, pivoting=pivoting)) for qr in (linalg.qr, scipy.linalg.qr))
        for ours, theirs in zip(results, expected, strict=True):
            if theirs.dtype.kind == "i":
                np.testing.assert_array_equal(ours, theirs, strict=True)
            else:
                assert_close(ours, theirs, 1000)


@pytest.mark.parametrize("dtype", DTYPES)
def test_columns_that_need_little_or_no_reflection_keep_lapacks_signs(variant, dtype):
    tiny = np.finfo(dtype).tiny
    columns = [[2, 0], [-2, 0], [0, 0], [0, 1], [-0.0, 1], [1, tiny], [tiny / 8, tiny / 8], [tiny, 0]]
    a = np.array(columns + ([[1j, 0], [1 + tiny * 1j, 0]] if np.dtype(dtype).kind == "c" else []), dtype)[..., None]
    for ours, theirs in zip(linalg.qr(a), scipy.linalg.qr(a), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pivoting", [False, True])
def test_a_result_does_not_depend_on_its_neighbours(variant, dtype, pivoting):
    a = np.concatenate([hard_batch(7, 5, dtype)] * 2)
    a[-1, 3, 1] = np.nan
    together = linalg.qr(a, pivoting=pivoting, check_finite=False)
    for i, matrix in enumerate(a):
        for mixed, alone in zip(together, linalg.qr(matrix, pivoting=pivoting, check_finite=False), strict=True):
            np.testing.assert_array_equal(mixed[i], alone)
    assert np.isnan(together[1][-1]).any()


@pytest.mark.parametrize("shape", [(21, 5, 3), (2, 80, 60)])
@pytest.mark.parametrize("mode", MODES)
def test_any_strides_in_and_out(shape, mode):
    a = random_array(shape)
    expected = linalg.qr(a, mode=mode)
    for arrange in LAYOUTS.values():
        out = tuple(
            (arrange(0 * each[0]), 0 * each[1]) if isinstance(each, tuple) else arrange(0 * each) for each in expected
        )
        results = flat(linalg.qr(arrange(a), mode=mode, out=out))
        for result, given_out, wanted in zip(results, flat(out), flat(expected), strict=True):
            assert result is given_out
            assert_close(result, wanted)


@pytest.mark.parametrize("shape", [(4, 3), (3, 4), (90, 70)])
@pytest.mark.parametrize("mode", MODES)
def test_overwriting_a_buffer(dom, shape, mode):
    values = random_array(shape)
    a = dom.array(values, order="F")
    results = flat(linalg.qr(a, overwrite_a=True, mode=mode))
    assert sum(result.allocation_id == a.allocation_id for result in results) == 1
    for result, wanted in zip(results, flat(linalg.qr(values, mode=mode)), strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 3, 0), (0, 3, 2)])
@pytest.mark.parametrize("mode", MODES)
def test_empty_matrices(shape, mode):
    a = np.empty(shape, np.float32)
    *results, order = flat(linalg.qr(a, mode=mode, pivoting=True))
    for ours, theirs in zip(results, flat(scipy.linalg.qr(a, mode=mode)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_array_equal(order, np.broadcast_to(np.arange(shape[-1]), (*shape[:-2], shape[-1])))


def test_scratch_is_charged_and_does_not_grow_with_the_batch():
    extra = []
    for count in (2, 8):
        domain = ad.Domain()
        a = domain.array(random_array((count, 300, 300)))
        results = linalg.qr(a, mode="r")
        extra.append(domain.stats().peak - a.nbytes - results[0].nbytes)
    assert 0 < extra[0] == extra[1]


def test_bad_calls():
    with pytest.raises(ValueError, match="Mode argument"):
        linalg.qr(np.eye(2), mode="reduced")
    with pytest.raises(ValueError, match="2-D"):
        linalg.qr(np.ones(3))
    with pytest.raises(ValueError, match="form"):
        linalg.qr(np.eye(2), mode="raw", out=(np.eye(2), np.eye(2)))
    with pytest.raises(ValueError, match="rows or columns"):
        tall = np.lib.stride_tricks.as_strided(np.ones(1), (2**31, 1), (0, 0))
        linalg.qr(tall, mode="r", out=tall)
    for n in (3, 100):
        with pytest.raises(ValueError, match="infs or NaNs"):
            linalg.qr(np.diag(np.full(n, np.inf)))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from singular_cases import assert_orthonormal, assert_small, hard_matrices, norms, widened
from support import DTYPES, LAYOUTS, assert_close, assert_same, random_array

import allocdom as ad
from allocdom import linalg

SMALL = [(1, 1), (1, 4), (5, 1), (2, 2), (3, 3), (4, 4), (3, 2), (3, 7), (9, 5), (8, 8), (16, 16), (17, 19)]
# Lanes for one matrix and for a batch, and LAPACK in the workspace and in scratch.
EVERY_KERNEL = [(3, 3), (37, 4, 3), (2, 5, 3, 6), (2, 60, 65), (9, 300)]
ROUTINES = {
    "svd": linalg.svd,
    "thin svd": lambda a, **rest: linalg.svd(a, False, **rest),
    "svdvals": linalg.svdvals,
    "polar": linalg.polar,
    "left polar": lambda a, **rest: linalg.polar(a, "left", **rest),
    "pinv": linalg.pinv,
    "pinv and rank": lambda a, **rest: linalg.pinv(a, return_rank=True, **rest),
    "lstsq": lambda a, **rest: linalg.lstsq(a, a[..., ::-1, :2], **rest),
}


def results_of(name, a, **options):
    results = ROUTINES[name](a, **options)
    return results if isinstance(results, tuple) else (results,)


def check_svd(a, label="", **options):
    factors = linalg.svd(a, **options)
    exact, u, s, vh = widened(a, *factors)
    k = s.shape[-1]
    assert_small((u[..., :k] * s[..., None, :]) @ vh[..., :k, :] - exact, norms(exact), a, label)
    assert_orthonormal(u, a, label)
    assert_orthonormal(vh.mT, a, label)
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    assert_small((linalg.svdvals(a) - s)[..., None], norms(exact), a, label)
    pivots = np.take_along_axis(u, abs(factors[0]).argmax(-2, keepdims=True), -2)
    assert (pivots.real > 0).all()
    assert not pivots.imag.any()


def check_polar(a, side, label=""):
    exact, u, p = widened(a, *linalg.polar(a, side))
    assert_small((u @ p if side == "right" else p @ u) - exact, norms(exact), a, label)
    assert_orthonormal(u if a.shape[-2] >= a.shape[-1] else u.mT, a, label)
    assert_small(p - p.conj().mT, norms(exact), a, label)
    unit = (p / np.maximum(norms(p), np.finfo(a.dtype).tiny)[..., None, None]).astype(complex)
    assert (np.linalg.eigvalsh(unit) > -8 * max(a.shape[-2:]) * np.finfo(a.dtype).eps).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_families(variant, dtype):
    for m, n in SMALL:
        for family, a in hard_matrices(m, n, dtype, count=12 if m < 10 else 3).items():
            check_svd(a, family, full_matrices=m % 2)
            check_polar(a, "left" if n % 2 else "right", family)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from(DTYPES), st.integers(0, 1 << 30), st.booleans())
def test_hard_families_of_any_shape(m, n, dtype, seed, full):
    a = np.concatenate(list(hard_matrices(m, n, dtype, 2, seed).values()))
    check_svd(a, full_matrices=full)
    check_polar(a, "left" if full else "right")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(32, 32), (45, 41), (70, 75), (400, 3)])
def test_larger_orders(dtype, shape):
    families = hard_matrices(*shape, dtype, count=1)
    a = np.concatenate([families[name] for name in ("random", "deficient", "graded up", "zero", "huge", "tiny")])
    check_svd(a, full_matrices=False)
    check_svd(a[0], lapack_driver="gesvd", full_matrices=shape[0] < 100)
    check_polar(a[:2], "right")
    check_polar(a[0, :80], "left")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 3), (5, 8), (12, 9), (32, 32)])
def test_a_result_does_not_depend_on_the_other_matrices(variant, dtype, shape):
    a = np.concatenate(list(hard_matrices(*shape, dtype, count=2).values()))
    order = np.random.default_rng(0).permutation(len(a))
    for name in ROUTINES:
        together = results_of(name, a)
        for whole, shuffled in zip(together, results_of(name, a[order]), strict=True):
            assert whole[order].tobytes() == shuffled.tobytes(), name
        for i in range(0, len(a), 3) if shape[0] < 32 else []:
            for whole, alone in zip(together, results_of(name, a[i]), strict=True):
                assert whole[i].tobytes() == alone.tobytes(), name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_negative_zeros_in_a_singular_matrix_do_not_tie_it_to_its_neighbours(variant, dtype, n):
    a = random_array((200, n, n), dtype)
    a[::2] *= np.random.default_rng(1).random((100, n, n)) < 0.25
    for name in ROUTINES:
        alone = zip(*(results_of(name, each) for each in a[::2]), strict=True)
        for mixed, apart in zip(results_of(name, a), alone, strict=True):
            assert mixed[::2].tobytes() == np.stack(apart).tobytes(), name


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_values_that_the_entries_determine_keep_their_digits(variant, dtype):
    eps = float(np.finfo(dtype).eps)
    values = np.array([eps**1.25, 1, 0, eps**3], dtype)
    np.testing.assert_array_equal(linalg.svdvals(np.diag(values)), np.sort(abs(values))[::-1])
    graded = (random_array((20, 4, 4), dtype) * (eps ** np.linspace(0, 1.1, 4))).astype(dtype)
    volumes = abs(np.linalg.det(graded.astype(complex)))
    np.testing.assert_allclose(linalg.svdvals(graded).astype(float).prod(-1), volumes, rtol=2000 * eps)
    graded[..., 1] = 0
    assert (linalg.svdvals(graded)[:, -1] <= eps**1.4).all()


@pytest.mark.parametrize("name", ROUTINES)
@pytest.mark.parametrize("shape", EVERY_KERNEL)
def test_any_strides_and_out(name, shape):
    a = random_array(shape, np.complex64 if len(shape) % 2 else np.float64)
    expected = results_of(name, a)
    for arrange in LAYOUTS.values():
        out = tuple(
            arrange(np.zeros_like(x)) if x.ndim > 1 and x.dtype.kind != "i" else np.array(0 * x) for x in expected
        )
        for results in (results_of(name, arrange(a)), results_of(name, a, out=out)):
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted) if wanted.dtype.kind != "i" else np.testing.assert_equal(result, wanted)
        np.testing.assert_array_equal(out[0], results[0])


@pytest.mark.parametrize("n", [4, 90])
def test_out_may_be_the_input(n):
    for name in ("svd", "polar", "pinv"):
        a = random_array((9, n, n))
        expected = results_of(name, a)
        results_of(name, a, out=(a, *map(np.empty_like, expected[1:])))
        np.testing.assert_array_equal(a, expected[0])


@pytest.mark.parametrize("name", ROUTINES)
def test_buffers_and_streams(dom, manual, name):
    a = random_array((5, 4, 3))
    buffer = dom.array(a)
    results = results_of(name, buffer, stream=manual)
    assert all(result.busy and result.domain is dom for result in results)
    manual.complete()
    for result, expected in zip(results, results_of(name, a), strict=True):
        assert_same(result, expected)
    with buffer.write(), pytest.raises(ad.MappedError):
        results_of(name, buffer)


def test_scratch_is_charged_and_does_not_grow_with_the_batch(dom):
    peaks = []
    for count in (2, 8):
        a = dom.array(random_array((count, 160, 160)))
        dom.reset_peak()
        results = linalg.svd(a)
        peaks.append(dom.stats().peak - dom.stats().in_use)
        del a, results
    assert 0 < peaks[0] == peaks[1]


@pytest.mark.parametrize("name", ["svd", "thin svd", "svdvals", "pinv", "pinv and rank"])
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (3, 0), (0, 0)])
def test_empty_input(name, shape):
    a = np.zeros(shape, np.complex64)
    expected = {
        "svd": np.linalg.svd(a),
        "thin svd": np.linalg.svd(a, False),
        "svdvals": [np.linalg.svdvals(a)],
        "pinv": [a.mT],
        "pinv and rank": [a.mT, np.zeros(shape[:-2], np.int64)],
    }
    for result, wanted in zip(results_of(name, a), expected[name], strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("n", [1, 3, 6, 80])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_matrix_that_is_not_finite_is_refused_or_named(n, bad, dtype):
    for row, column in [(0, 0), (0, -1), (-1, 0), (-1, -1)]:
        a = np.tile(np.eye(n, dtype=dtype), (7, 1, 1))
        a[5, row, column] = bad
        for name in ROUTINES:
            with pytest.raises(ValueError, match="infs or NaNs"):
                results_of(name, a)
            if "polar" not in name:
                with pytest.raises(np.linalg.LinAlgError, match="matrix 5 of the batch"):
                    results_of(name, a, check_finite=False)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"2-D.*\(3,\)"):
        linalg.svd(np.ones(3))
    with pytest.raises(ValueError, match="side"):
        linalg.polar(np.eye(2), "up")
    with pytest.raises(ValueError, match="rtol is -1"):
        linalg.pinv(np.eye(2), rtol=-1)
    with pytest.raises(ValueError, match="too large"):
        linalg.svd(np.broadcast_to(1.0, (2, 50_000)))


@pytest.mark.parametrize("shape", [(30, 20), (20, 30)])
def test_lapack_works_in_an_input_that_it_may_overwrite(shape):
    a = random_array(shape, complex)
    for full in (False, True):
        overwritten = a.copy("F")
        u, s, vh = linalg.svd(overwritten, full, overwrite_a=True)
        assert_close((u[:, :20] * s) @ vh[:20], a)
        assert (overwritten != a).any()

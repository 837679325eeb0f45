"""The orders that cuBLAS and cuSOLVER serve. Here they serve all orders, so that the matrices can be small."""

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, S, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import cuda, linalg

BATCHES = [(), (2, 5)]  # One is taken in a loop, and the other by the batched calls.


@pytest.fixture(autouse=True)
def libraries_first(monkeypatch):
    monkeypatch.setattr(cuda.backend, "planners", (cuda.backend.library_planners, *cuda.backend.planners))
    monkeypatch.setattr(cuda.backend.device(0), "programs", {})


@pytest.fixture
def agree(dom, stream):
    def flat(results):
        return [part for each in results for part in flat(each)] if isinstance(results, tuple) else [results]

    def agree(call, a, order="C", slack=200):
        found = call(dom.array(a, order=order, kind="device"), stream=stream)
        for ours, expected in zip(flat(found), map(np.asarray, flat(call(a))), strict=True):
            if expected.dtype.kind == "i":
                np.testing.assert_array_equal(ours.numpy(), expected, strict=True)
            else:
                np.testing.assert_array_equal(np.isnan(ours.numpy()), np.isnan(expected))
                assert_close(np.nan_to_num(ours.numpy()), np.nan_to_num(expected), slack)

    return agree


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("lower", [False, True])
def test_factors_and_systems(agree, dtype, batch, lower):
    general = random_array((*batch, 5, 5), dtype) + 6 * np.eye(5, dtype=dtype)
    positive, b = positive_definite(batch, 5, dtype), random_array((5, 3) if lower else 5, dtype, 1)
    half, swapped = np.tril(positive) if lower else np.triu(positive), general[..., ::-1, :]
    for a, call in [
        (half, lambda a, **on: linalg.cholesky(a, lower, **on)),
        (swapped, lambda a, **on: linalg.solve(a, b, transposed=lower and np.isrealobj(b), **on)),
        (swapped, linalg.inv),
        (swapped, linalg.slogdet),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "N", lower, **on)),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "T", lower, True, **on)),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "C", lower, **on)),
        (half, lambda a, **on: linalg.solve(a, b, lower, assume_a="pos", **on)),
        (half, lambda a, **on: linalg.inv(a, assume_a="pos", lower=lower, **on)),
        (half, lambda a, **on: linalg.cho_solve(linalg.cho_factor(a, lower, **on), b, **on)),
    ]:
        for order in "C" if batch else "CF":
            agree(call, a, order)


@pytest.mark.parametrize("assume_a", ["diagonal", "tridiagonal", "sym", "her", "lower triangular"])
@pytest.mark.parametrize("lower", [False, True])
def test_only_what_the_structure_names_is_read(agree, assume_a, lower):
    agree(
        lambda a, **on: linalg.inv(a, assume_a=assume_a, lower=lower, **on), random_array((5, 5), "D") + 6 * np.eye(5)
    )


@pytest.mark.parametrize("dtype", "dD")
def test_a_determinant_overflows_only_if_its_value_does(agree, dtype):
    a = random_array((2, 5, 5), dtype) * np.array([1e300, 1e300, 1, 1e-300, 1e-300])
    a[1, :, 2] = 0
    agree(linalg.det, a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_decompositions(agree, dtype):
    square, tall = random_array((2, 5, 5), dtype), random_array((2, 6, 4), dtype)
    agree(linalg.eigh, np.tril(square + square.conj().mT), slack=2000)
    agree(lambda a, **on: linalg.eigvalsh(a, lower=False, **on), np.triu(square + square.conj().mT))
    for a in (tall, tall.mT):
        agree(linalg.svdvals, a)
        agree(lambda a, **on: linalg.svd(a, False, **on), a, slack=2000)
        for mode in ("full", "economic", "r", "raw"):
            agree(lambda a, mode=mode, **on: linalg.qr(a, mode=mode, **on), a)


def test_eigh_of_more_matrices_than_one_call_takes(agree):
    agree(linalg.eigh, positive_definite((300,), 2), slack=2000)


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_full_singular_vectors(dom, stream, shape):
    a = random_array(shape, "D")
    u, s, vh = (part.numpy() for part in linalg.svd(dom.array(a, kind="device"), stream=stream))
    assert_close(u[:, :4] * s @ vh[:4], a)
    for square in (u, vh):
        assert_close(square @ square.conj().T, np.eye(len(square), dtype="D"))


@pytest.mark.parametrize(
    ("left", "right"), [((3, 4), (4, 5)), ((2, 1, 3, 4), (5, 4, 2)), ((4,), (4,)), ((2, 0), (0, 2))]
)
@pytest.mark.parametrize("dtype", "dF")
def test_products(dom, stream, left, right, dtype):
    a, b = random_array(left, dtype), random_array(right, dtype, 1)
    c = random_array((a @ b).shape, dtype, 2)
    for orders in ("CCC", "FCC", "CFF"):
        x, y, out = (
            dom.array(array, order=order, kind="device") for array, order in zip((a, b, c), orders, strict=True)
        )
        linalg.matmul(x, y, out, alpha=2, beta=-1, stream=stream)
        assert_close(out, np.asarray(2 * a @ b - c))


def test_results_may_overlap_inputs_and_have_gaps(dom, stream):
    a = dom.array(S, kind="device")
    assert_close(linalg.matmul(a, a, a, stream=stream), S @ S)
    assert_close(linalg.cholesky(a, out=a.T, stream=stream), linalg.cholesky(S @ S))
    wide = dom.array(LAYOUTS["inset"](S).base, kind="device")
    inset = wide[1:, 1:-2]
    assert_close(linalg.matmul(inset[::-1], inset, inset, stream=stream), S[::-1] @ S)
    assert np.isnan(wide.numpy()).sum() == wide.size - 4


@pytest.mark.parametrize(
    ("assume_a", "second", "error"),
    [("gen", 0 * S, ad.SingularMatrixError), ("pos", -S, ad.NotPositiveDefiniteError), ("gen", S * np.nan, ValueError)],
)
def test_failures(dom, stream, assume_a, second, error):
    linalg.solve(dom.array([S, second], kind="device"), [1, 2], assume_a=assume_a, stream=stream)
    with pytest.raises(error, match=r"matrix 1 of|NaNs"):
        stream.synchronize()


@pytest.mark.parametrize("function", [linalg.cholesky_ex, linalg.inv_ex])
def test_codes_in_place_of_errors(agree, function):
    agree(lambda a, **on: function(a, check_finite=False, **on), np.array([S, [[4, 2], [2, 1]], S, S * np.nan]))

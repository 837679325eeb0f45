import numpy as np
import pytest
from gpu import KINDS, doubles
from support import DTYPES, S_LOWER, S, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg


def layouts(dom, array):
    """The same matrices on the device, with various strides."""
    *batch, m, n = array.shape
    wide = dom.zeros((*batch, 2 * m + 1, 2 * n + 2), array.dtype, kind="device")
    views = [
        dom.empty(array.shape, array.dtype, kind="device"),
        dom.empty((*batch, n, m), array.dtype, kind="device").mT,
        dom.empty(array.shape, array.dtype, "F", kind="device"),
        wide[..., 1 : m + 1, 1 : n + 1],
        wide[..., :m:-1, n + 2 :][..., ::-1],
    ]
    for view in views:
        view[...] = array
    return views


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "n"), [((), 1), ((), 7), ((2, 3), 4), ((2,), 520)])
@pytest.mark.parametrize("lower", [False, True])
def test_cholesky(dom, stream, dtype, batch, n, lower):
    a = positive_definite(batch, n, dtype)
    expected = np.linalg.cholesky(a, upper=not lower)
    for given, out in zip(layouts(dom, a)[: 1 if n > 100 else None], layouts(dom, 0 * a)[::-1], strict=False):
        assert_close(linalg.cholesky(given, lower, stream=stream), expected)
        assert_close(linalg.cholesky(given, lower, out=out, stream=stream), expected)
        assert_close(linalg.cholesky(given, lower, True, stream=stream), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 4), (4, 5)), ((6, 3, 4), (4, 2)), ((2, 1, 3, 4), (5, 4, 2)), ((1, 4), (4, 1)), ((3, 1), (1, 2))],
)
def test_matmul(dom, stream, dtype, left, right):
    a, b = random_array(left, dtype), random_array(right, dtype, 1)
    c = random_array((a @ b).shape, dtype, 2)
    for i, first in enumerate(layouts(dom, a)):
        for second, out in zip(layouts(dom, b), (layouts(dom, c) * 2)[i:], strict=False):
            assert_close(linalg.matmul(first, second, stream=stream), a @ b)
            assert_close(linalg.matmul(first, second, out, alpha=2, beta=-1, stream=stream), 2 * a @ b - c)


@pytest.mark.parametrize(
    ("left", "right"), [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 0), (0, 2)), ((0, 2), (2, 2))]
)
def test_vectors_and_empty_products(dom, stream, left, right):
    a, b = random_array(left), random_array(right)
    out = dom.full((a @ b).shape, np.nan, kind="device")
    linalg.matmul(dom.array(a, kind="device"), b, out, stream=stream)
    assert_close(out, np.asarray(a @ b))


def test_out_may_be_an_input_and_dtypes_promote(dom, stream):
    a = dom.array(S, kind="device")
    assert_close(linalg.matmul(a, a, a, stream=stream), S @ S)
    assert_close(linalg.cholesky(dom.array(S, int, kind="device"), True, stream=stream), S_LOWER)
    with pytest.raises(TypeError, match="int64"):
        linalg.matmul(a.astype(int), a.astype(int), stream=stream)


@pytest.mark.parametrize("kind", KINDS)
def test_where_work_runs_and_results_go(dom, stream, kind):
    a, device = dom.array(S, kind=kind), dom.array(S, kind="device")
    if kind != "device":
        calls = doubles and doubles.calls
        assert linalg.cholesky(a).kind == kind and calls == (doubles and doubles.calls)
    factor = linalg.cholesky(a, True, stream=stream)
    assert (factor.kind, linalg.matmul(a, device, stream=stream).kind) == (kind, "device")
    assert_close(factor, S_LOWER)
    assert linalg.cholesky(S, domain=dom, stream=stream).kind == "device"
    with pytest.raises(ad.AccessError, match="out of the reach"):
        linalg.matmul(a, dom.array(S), stream=stream)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("matrix", "check_finite", "error"),
    [
        (-S, True, ad.NotPositiveDefiniteError),
        ([[4, np.nan], [np.nan, 3]], False, ad.NotPositiveDefiniteError),
        ([[4, 2], [np.inf, 3]], True, ValueError),
    ],
)
def test_failures_come_later_and_mark_the_result(dom, stream, batch, matrix, check_finite, error):
    a = dom.full((*batch, 2, 2), matrix, float, kind="device")
    waits = doubles and doubles.waits
    factor = linalg.cholesky(a, check_finite=check_finite, stream=stream)
    square = linalg.matmul(factor, factor, stream=stream)
    assert waits == (doubles and doubles.waits)
    for observe in (square.numpy, stream.synchronize, factor.numpy):
        with pytest.raises(error) as caught:
            observe()
        assert type(caught.value) is error


def test_cholesky_ex(dom, stream):
    factor, info = linalg.cholesky_ex(dom.array([S, -S, S, -S], kind="device"), lower=True, stream=stream)
    assert (info.kind, info.numpy().tolist()) == ("device", [0, 1, 0, 1])
    assert_close(factor[2], S_LOWER)
    assert np.isnan(factor[1].numpy()).all()
    assert linalg.cholesky_ex(dom.empty((2, 0, 0), kind="device"), stream=stream)[1].numpy().tolist() == [0, 0]


def test_scratch_comes_from_the_domain(stream):
    dom = ad.Domain(kind="device", limit=2 * S.nbytes)
    a = dom.array(S)
    with pytest.raises(ad.OutOfMemoryError):
        linalg.cholesky(a, stream=stream)
    assert (dom.stats().in_use, a.busy) == (S.nbytes, False)

import numpy as np
import pytest
from gpu import KINDS, doubles
from support import S_LOWER, S, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg


@pytest.mark.parametrize(("batch", "n"), [((), 32), ((3,), 70), ((2,), 520)])
def test_orders_on_both_sides_of_the_libraries(dom, stream, batch, n):
    a = positive_definite(batch, n)
    on_gpu = dom.array(a, kind="device")
    assert_close(linalg.cholesky(on_gpu, True, stream=stream), np.linalg.cholesky(a))
    assert_close(linalg.matmul(on_gpu, linalg.solve(on_gpu, on_gpu[..., :2], stream=stream), stream=stream), a[..., :2])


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
    linalg.matmul(*[linalg.cholesky(dom.full(a.shape, S, kind="device"), stream=stream)] * 2, stream=stream).wait()
    waits = doubles and doubles.waits  # Loading the kernels has waited for the device.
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
    values = np.eye(100)
    dom = ad.Domain(kind="device", limit=2 * values.nbytes)
    a = dom.array(values)
    with pytest.raises(ad.OutOfMemoryError):
        linalg.inv(a, stream=stream)
    assert (dom.stats().in_use, a.busy) == (values.nbytes, False)


def test_host_operations_say_what_to_use_instead(dom, stream):
    device = dom.array(S, kind="device")
    for call in (linalg.qr, np.sqrt, lambda x: x + x):
        with pytest.raises(ad.NotHostAccessibleError, match=r"to\('host'\)"):
            call(device)
    for function in (linalg.expm, ad.guarded(np.sqrt)):
        with pytest.raises(NotImplementedError, match=r"CUDA has no (expm|sqrt)\..*DLPack"):
            function(device.to("pinned"), stream=stream)

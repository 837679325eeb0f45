import numpy as np
import pytest
from support import DTYPES, S, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg, ops


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "right"), [((), (5,)), ((), (5, 3)), ((4,), (5,)), ((2, 1), (3, 5, 2))])
@pytest.mark.parametrize("lower", [False, True])
def test_the_gpu_agrees_with_the_host(dom, stream, dtype, batch, right, lower):
    general = random_array((*batch, 5, 5), dtype) + 6 * np.eye(5, dtype=dtype)
    positive, b = positive_definite(batch, 5, dtype), random_array(right, dtype, 1)
    half = np.tril(positive) if lower else np.triu(positive)
    for a, call in [
        (general, lambda a, **on: linalg.solve(a, b, transposed=lower and np.isrealobj(b), **on)),
        (general, lambda a, **on: linalg.inv(a, **on)),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "N", lower, **on)),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "T", lower, True, **on)),
        (general, lambda a, **on: linalg.solve_triangular(a, b, "C", lower, **on)),
        (half, lambda a, **on: linalg.solve(a, b, lower, assume_a="pos", **on)),
        (half, lambda a, **on: linalg.inv(a, assume_a="pos", lower=lower, **on)),
        (half, lambda a, **on: linalg.cho_solve(linalg.cho_factor(a, lower, **on), b, **on)),
        (half, lambda a, **on: linalg.cho_logdet(linalg.cho_factor(a, lower, **on), **on)),
    ]:
        for order in "CF":
            assert_close(call(dom.array(a, order=order, kind="device"), stream=stream), np.asarray(call(a)))


@pytest.mark.parametrize(
    ("assume_a", "second", "error"),
    [("gen", 0 * S, ad.SingularMatrixError), ("pos", -S, ad.NotPositiveDefiniteError), ("gen", S * np.nan, ValueError)],
)
def test_failures(dom, stream, assume_a, second, error):
    linalg.solve(dom.array([S, second], kind="device"), [1, 2], assume_a=assume_a, stream=stream)
    with pytest.raises(error, match=r"matrix 1 of|NaNs"):
        stream.synchronize()


def test_host_operations_say_what_to_use_instead(dom, stream):
    device = dom.array(S, kind="device")
    for call in (ops.softmax, linalg.qr, np.sqrt, lambda x: x + x, lambda x: ops.relu(x, stream=stream)):
        with pytest.raises(ad.NotHostAccessibleError, match="CuPy or PyTorch"):
            call(device)
    pinned = device.to("pinned")
    with pytest.raises(TypeError, match="CuPy or PyTorch"):
        ops.gelu(pinned, stream=stream)
    assert (pinned * 2).kind == ops.gelu(pinned).kind == "pinned"

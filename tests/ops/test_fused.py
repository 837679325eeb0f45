import ml_dtypes
import numpy as np
import pytest
import scipy.special
from support import LAYOUTS, random_array

from allocdom import ops


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def gelu_tanh(x):
    return x * scipy.special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


# Ours, and the same in plain float64.
ACTIVATIONS = {
    "relu": (ops.relu, lambda x: np.maximum(x, 0)),
    "silu": (ops.silu, lambda x: x * scipy.special.expit(x)),
    "gelu": (ops.gelu, lambda x: x * scipy.special.ndtr(x)),
    "gelu tanh": (lambda x, **rest: ops.gelu(x, "tanh", **rest), gelu_tanh),
}
FUNCTIONS = {
    **ACTIVATIONS,
    "softmax": (ops.softmax, lambda x: scipy.special.softmax(x, -1)),
    "softmax 0": (lambda x, **rest: ops.softmax(x, 0, **rest), lambda x: scipy.special.softmax(x, 0)),
    "softmax -2": (lambda x, **rest: ops.softmax(x, -2, **rest), lambda x: scipy.special.softmax(x, -2)),
    "layer_norm": (
        lambda x, **rest: ops.layer_norm(x, np.arange(x.shape[-1]) % 3, np.ones(x.shape[-1], "f"), **rest),
        lambda x: layer_norm(x, np.arange(x.shape[-1]) % 3, 1),
    ),
    "rms_norm": (
        lambda x, **rest: ops.rms_norm(x, np.full(x.shape[-1], 2.0), **rest),
        lambda x: 2 * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6),
    ),
}
FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def assert_accurate(actual, expected, dtype, roundings=8):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    eps = float(ml_dtypes.finfo(dtype).eps) * (roundings if np.dtype(dtype).itemsize > 2 else 1)
    np.testing.assert_allclose(np.asarray(actual, float), expected, eps, eps * np.abs(np.nan_to_num(expected)).mean())


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 5, 16), (37, 10), (33, 131), (2, 5000)])
def test_any_shape_and_strides(variant, dom, name, dtype, shape):
    ours, reference = FUNCTIONS[name]
    x = (2 * random_array(shape)).astype(dtype)
    expected = reference(x.astype(float))
    for layout in LAYOUTS.values():
        assert_accurate(ours(dom.adopt(layout(x))), expected, dtype)
        assert_accurate(ours(x, out=layout(x)), expected, dtype)
        same = layout(x)
        assert_accurate(ours(same, out=same), expected, dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_keep_their_relative_accuracy_in_the_tail(variant, name, dtype):
    ours, reference = ACTIVATIONS[name]
    x = np.concatenate([np.linspace(-8, 30, 9001), np.geomspace(1e-30, 1e10, 500)]).astype(dtype)
    error = np.abs(ours(x) - reference(x.astype(float))) / (np.abs(reference(x.astype(float))) + 1e-300)
    assert (error <= np.finfo(dtype).eps * (6 + 4 * np.minimum(x, 0) ** 2)).all()
    special = ours(np.array([np.nan, np.inf, -1e30], dtype))
    assert np.isnan(special[0]) and special[1:].tolist() == [np.inf, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_half_precision_number_is_read_and_rounded_exactly(variant, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for function in (ops.relu, ops.silu):
        np.testing.assert_array_equal(function(x).astype("f"), function(x.astype("f")).astype(dtype).astype("f"))
    assert np.isinf(ops.rms_norm(np.ones(3, dtype), np.full(3, 3.4e38)).astype("f")).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_with_masks_offsets_and_nan(variant, dtype, axis):
    x = np.tile(np.arange(21, dtype=dtype), (5, 1))
    x[0] += 1e6
    x[1, 2:] = x[2] = -np.inf
    x[3, 20], x[4, 3] = np.nan, np.inf
    result = ops.softmax(x) if axis else ops.softmax(x.T.copy(), 0).T
    assert_accurate(result[:2], scipy.special.softmax(x[:2].astype(float), 1), dtype)
    assert not result[1, 2:].any() and np.isnan(result[2:]).all()


@pytest.mark.parametrize("length", [10, 768, 1_000_003])
def test_layer_norm_under_a_large_offset(variant, length):
    x = (1e5 + random_array((35 if length < 1000 else 3, length))).astype("f")
    x[1], x[2, 5] = 1234.567, np.nan
    assert_accurate(ops.layer_norm(x, None), layer_norm(x.astype(float), 1, 0), np.float32)


@pytest.mark.parametrize("offset", [0.1, 0.3, 0.4, 1, 30])
def test_layer_norm_on_either_side_of_needing_a_second_pass(variant, offset):
    x = (offset + random_array((9, 3001))).astype("f")
    x[4] = 2.0**70  # Only its squares overflow.
    assert_accurate(ops.layer_norm(x, None), layer_norm(x.astype(float), 1, 0), np.float32, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_over_its_whole_range(variant, dtype):
    x = np.linspace(0.99 * np.log(np.finfo(dtype).tiny), 0, 20_001).astype(dtype)
    exact = np.exp(x.astype(np.longdouble))
    assert abs(ops.silu(x)[:-1] / (x * exact / (1 + exact))[:-1] - 1).max() < 2 * np.finfo(dtype).eps


def test_a_norm_covers_the_axes_of_its_weight(dom, manual):
    x = random_array((2, 3, 4))
    result = ops.layer_norm(dom.array(x), dom.ones((3, 4)), stream=manual)
    manual.synchronize()
    assert_accurate(result, layer_norm(x.reshape(2, 12), 1, 0).reshape(x.shape), np.float64)


def test_other_inputs(dom):
    assert ops.softmax([0, 0]).tolist() == [0.5, 0.5] and ops.softmax(3.0) == 1
    assert ops.relu(dom.array([-1, 2])).numpy().dtype == ops.relu([-1, 2]).dtype == np.int64
    assert ops.gelu(dom.empty((0, 3))).shape == ops.softmax(dom.empty((0, 3)), 0).shape == (0, 3)
    x = dom.ones((2, 3))
    for error, call in [
        (TypeError, lambda: ops.silu(x.astype(complex))),
        (ValueError, lambda: ops.softmax(x, 2)),
        (ValueError, lambda: ops.gelu(x, "quick")),
        (ValueError, lambda: ops.layer_norm(x, np.ones(2))),
        (ValueError, lambda: ops.layer_norm(x, np.ones(3), np.ones((2, 3)))),
        (ValueError, lambda: ops.rms_norm(x, None, -1)),
    ]:
        with pytest.raises(error):
            call()

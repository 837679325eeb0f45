"""Results are right where the inputs and the results are in range, whatever a plain formula's intermediates are."""

from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from allocdom import ops

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.longdouble]


def exactly(x):
    ratio = Fraction(*(x if isinstance(x, np.longdouble) else float(x)).as_integer_ratio())
    return Decimal(ratio.numerator) / ratio.denominator


def assert_near(actual, expected, dtype, roundings=8):
    """To some roundings of the largest element."""
    info = ml_dtypes.finfo(dtype)
    tolerance = roundings * exactly(info.eps) * max(map(abs, expected)) + exactly(info.smallest_subnormal)
    assert actual.dtype == dtype and np.isfinite(actual).all()
    assert max(abs(exactly(ours) - right) for ours, right in zip(actual, expected, strict=True)) <= tolerance


def normalized(row, eps, centred):
    values = [exactly(x) for x in row]
    mean = sum(values) / len(values) if centred else 0
    root = (sum((x - mean) ** 2 for x in values) / len(values) + Decimal(eps)).sqrt()
    return [(x - mean) / root for x in values]


def magnitudes(dtype):
    info = ml_dtypes.finfo(dtype)
    exponents = [info.maxexp - 4, info.maxexp // 2 + 2, 0, info.minexp // 2 - 2, info.minexp, info.minexp - info.nmant]
    return [np.ldexp(np.longdouble(1), exponent) for exponent in exponents]


def test_the_reported_case():
    assert ops.layer_norm(np.array([-1e20, 1e20], "f"), np.ones(2, "f")).tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [3, 41])  # one row in each lane, and one row at a time
@pytest.mark.parametrize("eps", [0, 1e-5, 1e-60])
@pytest.mark.parametrize("norm", [ops.layer_norm, ops.rms_norm])
def test_norms_at_both_ends_of_the_range(variant, dtype, length, eps, norm):
    patterns = [np.arange(length) % 7 - 3, 12 + np.arange(length) % 3]
    x = np.array([size * pattern for size in magnitudes(dtype) for pattern in patterns]).astype(dtype)
    x = np.tile(x, (2, 1))
    result = norm(x, None, eps=eps)
    np.testing.assert_array_equal(result[:12], result[12:])
    for row, ours in zip(x[:12], result[:12], strict=True):
        assert_near(ours, normalized(row, eps, norm is ops.layer_norm), dtype)
    np.testing.assert_array_equal(norm(x, None, eps=eps, out=x), result)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [3, 49, 777])
@pytest.mark.parametrize("eps", [1e-5, 1e-60, 1e300])
def test_a_constant_row_gives_zeros(variant, dtype, length, eps):
    values = [factor * size for size in magnitudes(dtype) for factor in (0, 1.1, -7.3, 15.9)]
    x = np.repeat(np.array(values).astype(dtype)[:, None], length, 1)
    assert not ops.layer_norm(x, None, eps=eps).any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_across_the_whole_range(variant, dtype, axis):
    top = ml_dtypes.finfo(dtype).max
    x = np.array([[-top, top, top], [-top, -top, -top], [top, 0, -top]], dtype)
    result = ops.softmax(x) if axis else ops.softmax(x.T.copy(), 0).T
    for ours, right in zip(result, [[0, 0.5, 0.5], [Decimal(1) / 3] * 3, [1, 0, 0]], strict=True):
        assert_near(ours, list(map(Decimal, right)), dtype, 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_of_the_largest_and_smallest_numbers(variant, dtype):
    info = ml_dtypes.finfo(dtype)
    x = np.array([info.max, -info.max, 4 * info.tiny, -4 * info.tiny, np.inf, -np.inf], dtype)
    right = np.array([info.max, 0, 2 * info.tiny, -2 * info.tiny, np.inf, 0], dtype)
    for function in (ops.silu, ops.gelu, lambda x: ops.gelu(x, "tanh")):
        result = function(np.tile(x, 9)).astype(np.longdouble)
        np.testing.assert_allclose(result, np.tile(right, 9).astype(np.longdouble), 4 * float(info.eps))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_silu_where_only_the_sigmoid_underflows(variant, dtype):
    x = (float(np.log(np.longdouble(ml_dtypes.finfo(dtype).tiny))) + np.linspace(-12, 2, 43)).astype(dtype)
    for value, ours in zip(x, ops.silu(x), strict=True):
        assert_near(ours[None], [exactly(value) / (1 + (-exactly(value)).exp())], dtype, 4)


@pytest.mark.parametrize("function", [ops.relu, ops.silu, ops.gelu, ops.softmax, lambda x: ops.softmax(x, 0)])
def test_long_doubles_agree_with_doubles(function):
    x = np.linspace(-3, 3, 70 * 3).reshape(3, 70)
    np.testing.assert_allclose(function(x.astype(np.longdouble)), function(x), 1e-13)

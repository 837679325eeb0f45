import operator

import numpy as np
import pytest
from support import random_array

import allocdom as ad
from allocdom import ops

OPERATORS = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
}


def assert_same(buffer, expected):
    np.testing.assert_array_equal(buffer.numpy(), expected, strict=True)


@pytest.mark.parametrize("function", OPERATORS)
@pytest.mark.parametrize("dtypes", ["dd", "ff", "fd", "Df"])
@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((70, 301), (70, 301)), ((900, 3, 3), (3, 3)), ((5,), (2, 1)), ((), ())]
)
def test_arithmetic_is_numpys(variant, dom, function, dtypes, left, right):
    a, b = random_array(left, dtypes[0]), random_array(right, dtypes[1], 1)
    apply = OPERATORS[function]
    for result in (function(dom.array(a), dom.array(b)), apply(dom.array(a), b), apply(a, dom.array(b))):
        assert_same(result, apply(a, b))
    assert_same(apply(2, dom.array(a)), apply(2, a))
    np.testing.assert_array_equal(function(a, b), apply(a, b))


def test_in_place_and_overlapping(dom, manual):
    buffer = original = dom.array(np.arange(40.0))
    buffer += buffer
    buffer /= 2
    ops.add(buffer[1:], buffer[:-1], out=buffer[1:])
    total = ops.add(buffer, np.ones(40), stream=manual)
    manual.synchronize()
    assert buffer is original
    assert_same(total, np.maximum(2 * np.arange(40.0), 1))
    with pytest.raises(ad.ForeignDomainError):
        buffer + ad.Domain().ones(40)


def test_ufuncs_take_and_return_buffers(dom):
    values = np.array([[1.0, 4.0], [9.0, 16.0]])
    buffer = dom.array(values)
    for function in (
        np.sqrt,
        np.sum,
        np.add.accumulate,
        abs,
        lambda x: -(x**2),
        lambda x: x > 2,
        lambda x: np.modf(x)[1],
    ):
        assert_same(function(buffer), np.asarray(function(values)))
    np.sqrt(buffer, out=buffer, where=values > 5)
    np.add.at(buffer, (0, 0), 10)
    assert buffer.numpy().tolist() == [[11, 4], [3, 4]]
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(buffer.as_readonly(), (0, 0), 10)
    values += buffer
    assert type(values) is np.ndarray and buffer != "text" and {buffer: 1}[buffer]
    assert f"{np.sum(buffer):.1f}" == "22.0"


@pytest.mark.parametrize("queued", [False, True])
def test_argmax_concatenate_and_split(dom, manual, queued):
    values, stream = random_array((4, 6)), manual if queued else None
    buffer = dom.array(values)
    results = [
        ops.argmax(buffer, stream=stream),
        ops.argmax(buffer, axis=0, stream=stream),
        ops.concatenate([buffer, values.astype("f"), *[buffer] * 10], axis=1, stream=stream),
        *ops.split(buffer, [1, 4], axis=1, stream=stream),
    ]
    manual.synchronize()
    buffer.fill(0)
    joined = np.concatenate([values, values.astype("f"), *[values] * 10], axis=1)
    expected = [values.argmax(), values.argmax(0), joined, *np.split(values, [1, 4], 1)]
    for result, value in zip(results, expected, strict=True):
        assert_same(result, np.asarray(value))
    assert range(100)[results[0]] == values.argmax()

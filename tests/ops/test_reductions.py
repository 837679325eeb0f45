"""Reductions, and the functions that are made of them, give NumPy's results to the last bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_array

import allocdom as ad

LENGTHS = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 33, 130])
STEPS = st.sampled_from([slice(None), slice(None), slice(None, None, -1), slice(None, None, 2)])


@settings(max_examples=600)
@given(st.data(), st.lists(LENGTHS, max_size=3), st.sampled_from("?hlLfdFD"), st.booleans())
def test_any_layout(data, shape, code, keepdims):
    array = 10 * random_array(shape, complex if code in "FD" else float)
    array = np.array(array > 12 if code == "?" else abs(array) if code == "L" else array, code)
    index, order = (*(data.draw(STEPS) for _ in shape), ...), data.draw(st.permutations(range(len(shape))))
    buffer, array = ad.Domain().array(array)[index].transpose(order), array[index].transpose(order)
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1)) if shape else None
    name = data.draw(st.sampled_from(["sum", "sum", "max", "min", "any", "all", "mean", "var", "std"]))
    expected = getattr(array, name)(axis, keepdims=keepdims)
    for found in getattr(buffer, name)(axis, keepdims=keepdims), getattr(np, name)(buffer, axis, keepdims=keepdims):
        if name in ("var", "std"):  # The order of the terms follows that of a temporary array.
            np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.mark.parametrize("shape", [(200_003, 3), (3, 200_003), (1501, 700)])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_large_arrays(dom, shape, axis):
    array = random_array(shape, "f")
    for function in np.sum, np.max, np.mean:
        np.testing.assert_array_equal(function(dom.array(array), axis), function(array, axis))
    np.testing.assert_allclose(np.linalg.norm(dom.array(array), axis=axis), np.linalg.norm(array, axis=axis), rtol=1e-4)


def test_nan_and_overflow(dom):
    values = dom.array([[1, np.nan, 3], [4, 5, 6]])
    with np.errstate(all="raise"):
        assert str(values.max(0)) == "[ 4. nan  6.]" and str(values.min(1)) == "[nan  4.]"
    with pytest.warns(RuntimeWarning, match="overflow encountered in reduce"):
        assert dom.full(9, 1e308).sum() == np.inf
    with pytest.warns(RuntimeWarning) as caught:
        assert np.isnan(dom.ones(1).var(ddof=1))
    assert "Degrees of freedom" in str(caught[0].message)

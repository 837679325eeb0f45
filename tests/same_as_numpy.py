"""Runs the same code on ndarrays and on buffers, and compares what it gives and what it changes."""

import numpy as np
import pytest

import allocdom as ad


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def outcome(code, names):
    """The value of the last of the statements, which semicolons separate."""
    statements, _, last = code.rpartition("; ")
    scope = {"np": np, **names}
    exec(statements, scope)
    return eval(last, scope)


def check_same(code, arrays, rtol=0.0):
    """Results must be buffers of the operands' domain, and views exactly where NumPy's are."""
    dom = ad.Domain()
    arrays = {name: np.array(array) for name, array in arrays.items()}
    buffers = {name: dom.array(array) for name, array in arrays.items()}
    try:
        expected = outcome(code, arrays)
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(
            next(kind for kind in type(error).__mro__ if kind.__module__ in ("builtins", "numpy.linalg"))
        ):
            outcome(code, buffers)
        return
    found = outcome(code, buffers)
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected)
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        if not isinstance(theirs, np.ndarray | np.generic) or isinstance(ours, np.generic):
            assert type(ours) is type(theirs) and ours == theirs
            continue
        assert type(ours) is ad.Buffer and ours.domain is dom
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        scale = np.abs(theirs[np.isfinite(theirs)].astype(complex)).max(initial=0)
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=0, atol=rtol * scale)
        assert isinstance(theirs, np.generic) or ours.readonly is not theirs.flags.writeable
        for name, array in arrays.items():
            assert np.shares_memory(ours, buffers[name]) == np.shares_memory(theirs, array)
    for name, array in arrays.items():
        np.testing.assert_array_equal(buffers[name].numpy(), array)

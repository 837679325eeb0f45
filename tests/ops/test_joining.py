import numpy as np
import pytest
from support import LAYOUTS, assert_same, random_array

from allocdom import ops


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("shape", [(4, 6), (0, 3), (300, 201)])
def test_concatenate_is_numpys(dom, manual, shape, axis, queued):
    parts = [layout(random_array(shape, "df"[i % 2], i)) for i, layout in enumerate(LAYOUTS.values())]
    joined = ops.concatenate([*map(dom.adopt, parts[:-1]), parts[-1]], axis, stream=manual if queued else None)
    manual.synchronize()
    assert_same(joined, np.concatenate(parts, axis))


def test_concatenate_into_its_own_input_and_another_dtype(dom):
    buffer = dom.array(np.arange(6.0))
    assert ops.concatenate([buffer[4:], buffer[:4]], out=buffer) is buffer
    assert buffer.numpy().tolist() == [4, 5, 0, 1, 2, 3]
    assert_same(ops.concatenate([buffer[:1], [2.5]], dtype="i", casting="unsafe"), np.array([4, 2], "i"))
    assert ops.concatenate([[1], [2]]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("parts", "options", "error"),
    [
        ([], {}, ValueError),
        ([np.ones((2, 3)), np.ones((2, 4))], {}, ValueError),
        ([np.ones((2, 3)), np.ones(3)], {}, ValueError),
        ([np.ones(())], {}, ValueError),
        ([np.ones(2)], {"axis": 1}, np.exceptions.AxisError),
        ([np.ones(2)], {"dtype": "i"}, TypeError),
        ([np.ones(2)], {"out": np.ones(3)}, ValueError),
        ([np.ones(2)], {"out": np.ones(2), "dtype": "d"}, TypeError),
    ],
)
def test_concatenate_refuses_what_numpy_does(dom, parts, options, error):
    with pytest.raises(error):
        np.concatenate(parts, **options)
    with pytest.raises(error):
        ops.concatenate([dom.array(part) for part in parts], **options)


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("cuts", [1, 3, [], [1, 4], [4, 1], [-2, 100], np.arange(9)])
def test_split_copies_numpys_parts(dom, manual, cuts, queued):
    values = random_array((4, 6))
    buffer = dom.array(values)
    parts = ops.split(buffer, cuts, axis=1, stream=manual if queued else None)
    manual.synchronize()
    buffer.fill(0)
    for part, expected in zip(parts, np.split(values, cuts, 1), strict=True):
        assert_same(part, expected)


def test_split_into_its_own_input_and_unequally(dom):
    buffer = dom.array(np.arange(4))
    ops.split(buffer, 2, out=[buffer[2:], buffer[:2]])
    assert buffer.numpy().tolist() == [2, 3, 0, 1]
    for sections in (0, 3):
        with pytest.raises(ValueError, match="equal parts"):
            ops.split(buffer, sections)

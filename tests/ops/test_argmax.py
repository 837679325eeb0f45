import numpy as np
import pytest
from support import assert_same, random_array

from allocdom import ops


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("dtype", "?bqefdD")
@pytest.mark.parametrize("shape", [(1,), (4, 6), (3, 500, 41)])
def test_argmax_is_numpys(dom, manual, shape, dtype, queued):
    values = (9 * random_array(shape)).astype(dtype)
    if values.dtype.kind == "f":
        values.flat[values.size // 2] = np.nan
    for array in (values, values.T):
        for options in ({}, {"axis": 0}, {"axis": -1}, {"axis": -1, "keepdims": True}):
            found = ops.argmax(dom.adopt(array), **options, stream=manual if queued else None)
            manual.synchronize()
            assert_same(found, np.asarray(array.argmax(**options)))


def test_the_result_serves_as_an_index(dom):
    assert "abc"[ops.argmax(dom.array([1, 3, 2]))] == "b"


def test_an_empty_buffer_has_no_largest_element(dom):
    with pytest.raises(ValueError, match="empty"):
        ops.argmax(dom.empty((2, 0)), axis=1)

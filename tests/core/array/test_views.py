import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import allocdom as ad

shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def pair(shape):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    return ad.Domain().array(array), array


def assert_same_view(buffer, array):
    assert (buffer.shape, buffer.size, buffer.ndim, buffer.nbytes) == (
        array.shape,
        array.size,
        array.ndim,
        array.nbytes,
    )
    assert (buffer.c_contiguous, buffer.f_contiguous) == (array.flags.c_contiguous, array.flags.f_contiguous)
    np.testing.assert_array_equal(buffer.numpy(), array)


@given(st.data(), shapes)
def test_basic_indexing_matches_numpy(data, shape):
    buffer, array = pair(shape)
    for _ in range(2):
        index = data.draw(npst.basic_indices(array.shape, allow_newaxis=True))
        buffer, array = buffer[index], array[index]
        if not isinstance(array, np.ndarray):
            assert (buffer, type(buffer)) == (array, type(array))
            return
        assert_same_view(buffer, array)


@given(st.data(), npst.array_shapes(max_dims=4, max_side=4), st.sampled_from("CF"))
def test_reshape_is_a_view_exactly_when_numpy_can_make_one(data, shape, order):
    buffer, array = pair(shape)
    index = tuple(data.draw(st.sampled_from([slice(None), slice(None, None, -1), slice(None, None, 2)])) for _ in shape)
    axes = data.draw(st.permutations(range(len(shape))))
    buffer, array = buffer[index].transpose(axes), array[index].transpose(axes)
    lengths, left = [], array.size
    for _ in range(data.draw(st.integers(0, 3))):
        lengths.append(data.draw(st.sampled_from([d for d in range(1, left + 1) if left % d == 0])))
        left //= lengths[-1]
    expected = array.reshape(*lengths, -1, order=order)
    if np.shares_memory(expected, array):
        assert_same_view(buffer.reshape(*lengths, -1, order=order), expected)
    else:
        copied = buffer.reshape(*lengths, -1, order=order)
        assert copied.allocation_id != buffer.allocation_id and np.array_equal(copied, expected)
        with pytest.raises(ValueError, match="copy"):
            buffer.reshape(*lengths, -1, order=order, copy=False)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(-5, 5).map(lambda n: 4 * n)), max_size=3),
    st.integers(-8, 70),
)
def test_as_strided_accepts_exactly_what_lies_inside(axes, offset):
    buffer, _ = pair((16,))
    shape, strides = [length for length, _ in axes], [stride for _, stride in axes]
    starts = [offset + int(np.dot(index, strides)) for index in np.ndindex(*shape)]
    if offset % 4 == 0 and 0 <= offset <= 64 and all(0 <= start <= 60 for start in starts):
        assert buffer.as_strided(shape, strides, offset).numpy().ravel().tolist() == [s // 4 for s in starts]
    else:
        with pytest.raises(ValueError):
            buffer.as_strided(shape, strides, offset)


def test_transposes_and_dtype_views():
    buffer, array = pair((2, 3, 4))
    for view in (
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x.transpose(),
        lambda x: x.transpose(1, -1, 0),
        lambda x: x.view(np.uint8),
        lambda x: x[:, ::2].view(np.int64),
        lambda x: x.T.view(np.float32),
    ):
        assert view(buffer).strides == view(array).strides
        assert_same_view(view(buffer), view(array))
        assert view(buffer).allocation_id == buffer.allocation_id
    assert [row.shape for row in buffer] == [(3, 4)] * len(buffer)
    assert (buffer.alignment >= 64, buffer[0, 0, 1:].alignment) == (True, 4)


@pytest.mark.parametrize(
    ("error", "view"),
    [
        (ValueError, lambda raw: raw.view("f4").as_strided((7,), (4,))),
        (ValueError, lambda raw: raw.as_strided((2,), (2**62,))),
        (ValueError, lambda raw: raw.as_strided((5,), (2**62,))),
        (ValueError, lambda raw: raw.as_strided((2,), (-(2**63),))),
        (ValueError, lambda raw: raw.as_strided((2**32, 2**32), (0, 0))),
        (ValueError, lambda raw: raw.as_strided((1,), (1,), 2**63 - 1)),
        (ValueError, lambda raw: raw.as_strided((1,), (1, 1))),
        (ValueError, lambda raw: raw.view("f4").as_strided((2,), (6,))),
        (ValueError, lambda raw: raw[2:10].view("f4")),
        (ValueError, lambda raw: raw[:5].view("f4")),
        (ValueError, lambda raw: raw[::2].view("f4")),
        (ValueError, lambda raw: raw.reshape(5, -1)),
        (ValueError, lambda raw: raw.reshape(-1, -1)),
        (ValueError, lambda raw: raw.reshape(2**32, 2**32)),
        (ValueError, lambda raw: raw.reshape(4, 6).transpose(0, 0)),
        (ValueError, lambda raw: raw.mT),
        (ValueError, lambda raw: raw[::0]),
        (IndexError, lambda raw: raw[24]),
        (IndexError, lambda raw: raw[2**70]),
        (IndexError, lambda raw: raw[0, 0]),
        (IndexError, lambda raw: raw[..., ...]),
        (IndexError, lambda raw: raw[[1, 24]]),
        (IndexError, lambda raw: raw[1.0]),
        (IndexError, lambda raw: raw[(None,) * 64]),
        (TypeError, lambda raw: raw.view(object)),
    ],
)
def test_bad_views(dom, error, view):
    with pytest.raises(error):
        view(dom.allocate(24))


def test_a_view_keeps_its_allocation(dom):
    buffer = dom.full(10, 4.0)
    reference, view = weakref.ref(buffer), buffer[5:]
    del buffer
    assert reference() is None
    assert (dom.stats().in_use, view[0]) == (80, 4)

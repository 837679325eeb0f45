import itertools

import numpy as np
import pytest
from support import LAYOUTS, MiB, assert_same, random_array

import allocdom as ad


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[:, 2], np.s_[::-2, 1::2]])
def test_only_the_named_elements_are_touched(dom, part):
    expected = np.arange(20.0).reshape(4, 5)
    buffer = dom.array(expected)
    for copy in (buffer[part].numpy(), buffer[part].copy().numpy(), np.asarray(buffer[part])):
        np.testing.assert_array_equal(copy, expected[part])
    buffer[part].fill(-1)
    expected[part] = -1
    np.testing.assert_array_equal(buffer.numpy(), expected)
    ad.copy(buffer[part], dom.full(expected[part].shape, -2.0))
    expected[part] = -2
    np.testing.assert_array_equal(buffer.numpy(), expected)


def test_elements_and_assignment(dom):
    buffer = dom.zeros((2, 3), np.int8)
    buffer[0, 1] = 5
    buffer[1] = [1, 2, 3]
    buffer[:, 2] = dom.array([7.0, 8.0])
    buffer[0, 0] = buffer[1, 1, ...]
    assert buffer.numpy().tolist() == [[2, 5, 7], [1, 2, 8]]
    assert (int(buffer[0, 1, ...]), float(buffer[1:, :1]), bool(buffer[0, :1])) == (5, 1.0, True)
    with pytest.raises(OverflowError):
        buffer[0, 0] = 300
    with pytest.raises(ValueError, match="shape"):
        buffer[0] = [1, 2]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(buffer)
    with pytest.raises(ad.ForeignDomainError):
        buffer[0] = ad.Domain().zeros(3)
    assert buffer.numpy().tolist() == [[2, 5, 7], [1, 2, 8]]


def test_overlapping_copies(dom):
    buffer = dom.array(np.arange(6))
    ad.copy(buffer[1:], buffer[:-1])
    assert buffer.numpy().tolist() == [0, 0, 1, 2, 3, 4]
    ad.copy(buffer, buffer[::-1])
    assert buffer.numpy().tolist() == [4, 3, 2, 1, 0, 0]


def test_copies_cross_domains_and_take_arrays(dom):
    other = ad.Domain()
    source = np.random.default_rng(0).integers(0, 255, 3 * MiB + 5, np.uint8)
    moved = dom.array(source).to(domain=other)
    assert (moved.domain, dom.stats().in_use) == (other, 0)
    back, plain = dom.empty_like(source), np.empty_like(source)
    ad.copy(back, moved)
    ad.copy(plain, back)
    np.testing.assert_array_equal(plain, source)
    ad.copy(back, 3)
    assert back[-1] == 3


def test_copies_are_independent(dom):
    buffer = dom.array([1.5, 2.5])
    copies = [buffer.copy(), buffer.to(), buffer.astype(np.float32), buffer.numpy()]
    buffer.fill(0)
    assert [list(copy) for copy in copies] == [[1.5, 2.5]] * 4


def test_bad_copies(dom):
    target = dom.zeros(3, int)
    with pytest.raises(TypeError, match="astype"):
        ad.copy(target, dom.ones(3))
    with pytest.raises(ValueError, match=r"\(4,\) into shape \(3,\)"):
        ad.copy(target, dom.ones(4, int))
    with pytest.raises(TypeError, match="buffer or an ndarray"):
        ad.copy([0, 0, 0], target)
    with pytest.raises(ValueError, match="read-only"):
        ad.copy(target.as_readonly(), [1, 2, 3])
    assert (dom.stats().reads, dom.stats().writes) == (0, 0)
    assert not target.numpy().any()


@pytest.mark.parametrize("shape", [(3, 5), (2, 301, 203)])
@pytest.mark.parametrize("dtype", "efdDG")
def test_copies_and_fills_between_any_strides(dom, shape, dtype):
    values = random_array(shape, dtype)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        out = second(np.zeros_like(values))
        ad.copy(dom.adopt(out), dom.adopt(first(values)))
        assert (out == values).all()
        dom.adopt(out).fill(7)
        assert (out == 7).all() and (out.base is None or (out.base == 7).sum() == out.size)


@pytest.mark.parametrize("length", [9, 200_003])
def test_casts_are_numpys(dom, length):
    for source, target in itertools.product("?BhiIlefd", repeat=2):
        values = (20 * abs(random_array(length))).astype(source)
        assert_same(dom.array(values).astype(target), values.astype(target))
        assert_same(dom.array(values)[::-2].astype(target), values[::-2].astype(target))


@pytest.mark.parametrize("length", [9, 200_003])
@pytest.mark.parametrize(("value", "dtype", "message"), [(1e300, "f", "overflow"), (np.nan, "i", "invalid value")])
def test_a_cast_warns_once_as_in_numpy(dom, length, value, dtype, message):
    buffer = dom.zeros(length)
    buffer[-1] = value
    with pytest.warns(RuntimeWarning, match=f"{message} encountered in cast") as caught:
        buffer.astype(dtype)
    assert len(caught) == 1

import itertools
import operator
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import LAYOUTS, assert_same, random_array, run_script

import allocdom as ad
from allocdom import ops

OPERATORS = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
}


@pytest.mark.parametrize("function", OPERATORS)
@pytest.mark.parametrize("dtypes", ["dd", "ff", "fd", "Df"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (3,)), ((70, 301), (70, 301)), ((2900, 3, 3), (3, 3)), ((5,), (7001, 5)), ((5,), (2, 1)), ((), ())],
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


UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1 and not each.signature},
    key=lambda ufunc: ufunc.__name__,
)


def outcome(function, *operands):
    """The result or the type of the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.array(function(*operands))
        except (TypeError, ValueError, OverflowError) as error:
            result = type(error)
    return result, sorted(str(each.message).replace("scalar ", "") for each in caught)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_gives_numpys_result_warnings_and_errors(dom, ufunc):
    for dtype in "?bBilefdgFD":
        a = np.array([0, 1, 2, -3, 100]).astype(dtype)
        others = [a[::-1].copy(), 2, -1, 300, 2**70, 0.5, 1e300, 1j, True, np.float32(2), np.int8(3), np.array(2.0)]
        calls = [(a,)] if ufunc.nin == 1 else [pair for b in others for pair in ((a, b), (b, a))]
        for operands in calls:
            expected, warned = outcome(ufunc, *operands)
            actual, ours = outcome(ufunc, *[dom.array(a) if each is a else each for each in operands])
            assert ours == warned, operands
            if isinstance(expected, type):
                assert actual is expected, operands
            else:
                np.testing.assert_array_equal(actual, expected, str(operands), strict=True)


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.less, np.power, np.hypot, np.ldexp, np.logical_and])
def test_every_pair_of_dtypes_gives_numpys_result(dom, ufunc):
    values = np.abs(3 * random_array((2, 1300)))
    for first, second in itertools.product("?BhilLqfdD", repeat=2):
        a, b = values.astype(first), values[::-1].astype(second)
        for pick in (np.s_[...], np.s_[0], np.s_[:, :1]):
            for step in (1, -3):
                expected, warned = outcome(ufunc, a[:, ::step], b[:, ::step][pick])
                actual, ours = outcome(ufunc, dom.array(a)[:, ::step], dom.array(b)[:, ::step][pick])
                assert ours == warned
                if isinstance(expected, type):
                    assert actual is expected
                else:  # NumPy's vector and scalar loops may round differently, and its buffering picks between them.
                    np.testing.assert_allclose(actual, expected, 1e-6 if actual.itemsize == 4 else 1e-15, strict=True)


def test_a_cast_input_may_be_overwritten(dom):
    whole_numbers = dom.array(np.arange(5000))
    halves = ops.divide(whole_numbers, 2, out=whole_numbers.view(float))
    assert_same(halves, np.arange(5000) / 2)


@given(npst.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=5), st.sampled_from("CF"))
def test_broadcasting(shapes, order):
    a, b = (np.array(random_array(shape, seed=i), order=order) for i, shape in enumerate(shapes.input_shapes))
    dom = ad.Domain()
    assert_same(dom.adopt(a) - dom.adopt(b), a - b)


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 211, 307), (30_011, 2, 3)])
def test_any_strides(dom, shape):
    a, b = random_array(shape), random_array(shape, seed=1)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        out = second(a)
        ops.subtract(dom.adopt(first(a)), second(b)[0], out)
        np.testing.assert_array_equal(out, a - b[0])
        assert out.base is None or np.isnan(out.base).sum() == out.base.size - out.size


@pytest.mark.parametrize("length", [5, 1_000_003])
def test_floating_point_errors_follow_errstate_whichever_thread_meets_them(dom, length):
    divisor = dom.ones(length)
    divisor[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in divide"):
        assert (1 / divisor)[-1] == np.inf
    with np.errstate(all="raise"):
        with pytest.raises(FloatingPointError):
            1 / divisor
        assert (divisor + divisor)[0] == 2  # No flag is left over.


def test_queued_arithmetic_keeps_its_numbers(dom, manual):
    results = [ops.multiply(dom.ones(3), float(factor), stream=manual) for factor in range(5)]
    manual.synchronize()
    assert [result[2] for result in results] == list(range(5))


def test_unaligned_arrays_and_bad_shapes(dom):
    unaligned = np.zeros(81, "u1")[1:].view("d")
    assert_same(dom.ones(10) + unaligned, np.ones(10))
    out = dom.zeros(3)
    for operands in [(dom.ones(3), dom.ones(4)), (dom.ones((2, 3)), 1.0)]:
        with pytest.raises(ValueError, match="broadcast"):
            ops.add(*operands, out)
    assert not out.numpy().any()


@pytest.mark.parametrize("expression", ["a + a", "a @ a", "-a", "np.sqrt(a)", "ad.ops.relu(a)"])
def test_operators_load_at_their_first_use(expression):
    script = f"a = ad.Domain().zeros(1); print('allocdom.ops' in sys.modules, abs(({expression}).item()))"
    assert run_script(script) == "False 0.0"


def test_a_power_with_a_modulus_is_refused_as_in_numpy(dom):
    buffer = dom.array([3, 4])
    assert (buffer**2).numpy().tolist() == [9, 16] and (2**buffer).numpy().tolist() == [8, 16]
    with pytest.raises(TypeError):
        pow(buffer, 2, 5)

import collections
import dataclasses
import functools
import pickle
import types

import numpy as np
import pytest
import scipy.linalg
from support import assert_close, positive_definite

import allocdom as ad
from allocdom import linalg

A = positive_definite((), 6)


def test_a_function_that_is_vouched_for_sees_read_only_views_and_its_result_is_not_copied(dom):
    buffer, seen = dom.ones(1000), {}

    def double(x, *, scale):
        result = x * scale[0]
        seen.update(writable=x.flags.writeable, source=x.ctypes.data, result=result.ctypes.data)
        with pytest.raises(ad.MappedError):
            buffer.fill(0)
        return result

    result = ad.guarded(double, copy=False)(buffer, scale=[dom.full(1, 2.0)])
    assert seen == {"writable": False, "source": buffer.address, "result": result.address}
    assert (result[0], dom.stats().in_use, dom.stats().writes) == (2, 16000, 1)


def test_results_share_nothing(dom):
    buffer, kept = dom.zeros(4), []

    def remember(x):
        kept.append(x + 1)
        return kept[0], x, x[1:], "text", None

    first, *views, text, nothing = ad.guarded(remember)(buffer)
    twins = ad.guarded(lambda x: [x + 2] * 2)(buffer)
    for each in (first, *views, twins[0]):
        each.fill(9)
    assert (kept[0][0], buffer[1], twins[1][0], text, nothing) == (1, 0, 2, "text", None)


def overwriting_helper(a):
    return scipy.linalg.lu_factor(a, overwrite_a=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.schur(a, overwrite_a=True),
        lambda a: linalg.rq(a, True),
        lambda a: ad.guarded(scipy.linalg.lu_factor)(a, True),
        lambda a: ad.guarded(np.median)(a, overwrite_input=True),
        lambda a: ad.guarded(np.apply_over_axes)(lambda x, axis: overwriting_helper(x)[0], a, 0),
        ad.guarded(lambda a: scipy.linalg.lu_factor(a, True)),
        ad.guarded(lambda a: a.fill(0)),
        ad.guarded(functools.partial(scipy.linalg.lu_factor, overwrite_a=True)),
        ad.guarded(lambda a: overwriting_helper(a)),
        lambda a: ad.guarded(scipy.linalg.lapack.dgetrf)(a, 1),
    ],
)
def test_an_input_never_changes(dom, call):
    buffer = dom.array(A, order="F")
    call(buffer)
    call(np.asarray(buffer))
    np.testing.assert_array_equal(buffer.numpy(), A)


def test_a_wrapper_does_not_pass_for_the_function_that_it_wraps(dom):
    buffer, plain = dom.ones(3), np.ones(3)
    wrapper = ad.guarded(functools.wraps(np.sum)(lambda x: x.fill(0)))
    wrapper(buffer), wrapper(plain)
    assert buffer[0] == plain[0] == 1


def test_arguments_arrive_as_they_were_given(dom):
    def total(*arrays, overwrite_input=False):
        return sum(arrays), overwrite_input

    x, y = dom.ones(2), dom.full(2, 2.0)
    result, flag = ad.guarded(total)(x, y, overwrite_input="as given")
    assert (result[0], flag) == (3, "as given")


@dataclasses.dataclass(frozen=True)
class Record:
    head: object


Pair = collections.namedtuple("Pair", "head rest")


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda head: {"head": head}, lambda result: result["head"]),
        (lambda head: collections.defaultdict(list, head=[head]), lambda result: result["head"][0]),
        (lambda head: Pair(head, "text"), lambda result: result.head),
        (Record, lambda result: result.head),
        (lambda head: types.SimpleNamespace(head=head), lambda result: result.head),
        (lambda head: collections.deque([head]), lambda result: result[0]),
        (np.ma.masked_array, lambda result: result),
    ],
)
def test_results_keep_their_types_and_alias_nothing(dom, wrap, unwrap, copy):
    for given in (dom.zeros(4), np.zeros(4)):
        result = ad.guarded(lambda a: wrap(a[:2]), copy=copy)(given)
        given.fill(7)
        assert type(result) is type(wrap(np.zeros(2))) and unwrap(result)[1] == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda guard, x, **queue: guard(np.divmod)(x, 2, **queue),
        lambda guard, x, **queue: guard(np.add.reduce)(x, axis=(0, 2), keepdims=True, **queue),
        lambda guard, x, **queue: guard(np.add.accumulate)(x, 1, **queue),
        lambda guard, x, **queue: guard(np.add.reduceat)(x, [0, 1, 1, 2, 0], 2, **queue),
        lambda guard, x, **queue: guard(np.multiply.outer)(x, x[0, 0], **queue),
        lambda guard, x, **queue: guard(np.matmul)(x, x[0, 0], **queue),
        lambda guard, x, **queue: guard(np.vecdot)(x, x, axis=1, **queue),
        lambda guard, x, **queue: guard(np.argmin)(x, -2, **queue),
    ],
)
def test_a_queued_call_knows_its_results_without_running(dom, manual, call):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    results, expected = call(ad.guarded, dom.array(values), stream=manual), call(lambda function: function, values)
    manual.synchronize()
    np.testing.assert_array_equal(np.array(results), np.array(expected), strict=True)


def test_the_gates_checks_apply(dom, manual):
    a, cumsum = dom.array(A), ad.guarded(np.cumsum)
    with pytest.raises(ad.ForeignDomainError):
        ad.guarded(np.stack)([a, ad.Domain().array(A)])
    a.fill(1, stream=manual)
    with pytest.raises(ad.BusyError):
        cumsum(a)
    with pytest.raises(TypeError, match="pass out="):
        cumsum(a, stream=manual)
    out = dom.empty(36)
    assert cumsum(a, out=out, stream=manual) is out
    manual.synchronize()
    assert out[-1] == 36 and cumsum([1, 2], domain=dom).domain is dom
    assert pickle.loads(pickle.dumps(cumsum)).function is np.cumsum


def test_out_for_functions_that_have_none(dom):
    values, vectors = dom.zeros(6), dom.zeros((6, 6))
    with pytest.raises(ValueError, match="shape"):
        ad.guarded(np.linalg.eigh)(dom.array(A), out=(values, dom.zeros(6)))
    assert not values.numpy().any()
    ad.guarded(np.linalg.eigh)(dom.array(A), out=(values, vectors))
    assert_close(values, scipy.linalg.eigvalsh(A))


def test_scratch_counts_against_the_limit():
    dom = ad.Domain(limit=20_000)
    buffer = dom.ones(1000)
    with pytest.raises(ad.OutOfMemoryError) as caught:
        ad.guarded(lambda x: np.outer(x, x).sum())(buffer)
    assert (caught.value.requested, dom.stats().in_use) == (8_000_000, 8000)
    assert np.ones(10**6).size


def test_errors_pass_through_and_bad_arguments_are_refused(dom):
    with pytest.raises(ValueError, match="square"):
        linalg.schur(dom.ones((2, 3)))
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nest"):
        ad.guarded(len)(endless)
    with pytest.raises(TypeError, match="function"):
        ad.guarded(3)
    assert not hasattr(linalg, "nonsense")

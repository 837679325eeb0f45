import functools
import pickle

import numpy as np
import pytest
import scipy.linalg
from support import assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg

A = positive_definite((), 6)
TALL = random_array((9, 4))
CALLS = {
    "lu_factor": (A,), "lu_solve": (scipy.linalg.lu_factor(A), TALL[:6]), "qr": (TALL,), "eigh": (A,), "svd": (TALL,),
    "lstsq": (TALL, TALL[:, 0] + 1), "det": (A,), "slogdet": (A,), "norm": (TALL,), "expm": (A,),
}  # fmt: skip


def in_domain(dom, value):
    return tuple(in_domain(dom, item) for item in value) if isinstance(value, tuple) else dom.array(value)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("queued", [False, True])
def test_scipys_routines(dom, manual, name, queued):
    expected = getattr(np.linalg if name == "slogdet" else scipy.linalg, name)(*CALLS[name])
    results = getattr(linalg, name)(*in_domain(dom, CALLS[name]), stream=manual if queued else None)
    manual.synchronize()
    assert type(getattr(linalg, name)(*CALLS[name])) is type(expected)
    pairs = zip(results, expected, strict=True) if isinstance(expected, tuple) else [(results, expected)]
    for result, value in pairs:
        np.testing.assert_allclose(result, value, atol=1e-13)
        assert isinstance(value, int) or (result.domain is dom and result.alignment >= 64)


def test_the_function_sees_read_only_views_and_its_result_is_not_copied(dom):
    buffer, seen = dom.ones(1000), {}

    def double(x, *, scale):
        result = x * scale[0]
        seen.update(writable=x.flags.writeable, source=x.ctypes.data, result=result.ctypes.data)
        with pytest.raises(ad.MappedError):
            buffer.fill(0)
        return result

    result = ad.guarded(double)(buffer, scale=[dom.full(1, 2.0)])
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
        lambda a: linalg.lu_factor(a, overwrite_a=True),
        lambda a: linalg.lu_factor(a, True),
        lambda a: linalg.qr(a, True),
        lambda a: linalg.lu_solve(linalg.lu_factor(A), a, 0, True),
        ad.guarded(functools.partial(scipy.linalg.lu_factor, overwrite_a=True)),
        ad.guarded(lambda a: overwriting_helper(a)),
        lambda a: ad.guarded(scipy.linalg.lapack.dgetrf)(a, 1),
    ],
)
def test_scipy_never_overwrites_a_buffer(dom, call):
    buffer = dom.array(A, order="F")
    call(buffer)
    np.testing.assert_array_equal(buffer.numpy(), A)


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
        linalg.eigh(dom.array(A), out=(values, dom.zeros(6)))
    assert not values.numpy().any()
    linalg.eigh(dom.array(A), out=(values, vectors))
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
        linalg.det(dom.ones((2, 3)))
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nest"):
        ad.guarded(len)(endless)
    with pytest.raises(TypeError, match="function"):
        ad.guarded(3)
    assert not hasattr(linalg, "nonsense")

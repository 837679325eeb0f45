import numpy as np
import pytest
from support import S

import allocdom as ad
from allocdom import linalg


def test_the_deepest_domain_acts(dom):
    child, sibling = dom.child("child"), dom.child("sibling")
    weights, mine, theirs = dom.array(S), child.array(S), sibling.array(S)
    assert (weights @ mine).domain is (mine @ weights).domain is child
    assert linalg.cholesky(weights, domain=sibling).domain is sibling
    for call in (
        lambda: mine @ theirs,
        lambda: linalg.cholesky(mine, domain=dom),
        lambda: linalg.cholesky(mine, out=theirs),
        lambda: weights @ ad.Domain().array(S),
    ):
        with pytest.raises(ad.ForeignDomainError):
            call()
    assert dom.stats().refusals == 4


def test_checks_come_in_order(dom, manual):
    freed, foreign, busy = dom.array(S), ad.Domain().array(S), dom.array(S)
    freed.free()
    busy.fill(1, stream=manual)
    with pytest.raises(ad.FreedError, match="'out'"):
        linalg.matmul(busy, foreign, out=freed)
    with pytest.raises(ad.ForeignDomainError, match="'b'"):
        linalg.matmul(busy, foreign)
    with pytest.raises(ad.BusyError, match=r"'a'.*'manual'.*wait=True"):
        linalg.matmul(busy, np.ones(5))
    manual.complete()


def test_a_refusal_leaves_everything_as_it_was(dom):
    a, out = dom.array(S), dom.zeros((2, 2))
    with out.read():
        before = dom.stats()
        with pytest.raises(ad.MappedError):
            linalg.cholesky(a, out=out)
        assert dom.stats() == before._replace(refusals=1)
    with a.write():
        pass


def test_an_operation_counts_its_buffers(dom):
    linalg.matmul(dom.array(S), dom.array(S))
    linalg.cholesky(S, domain=dom)
    assert (dom.stats().reads, dom.stats().writes) == (2, 2)


def test_plain_operands(dom):
    assert type(linalg.cholesky(S.tolist())) is np.ndarray
    assert type(S @ dom.array(S)) is type(dom.array(S) @ S.tolist()) is ad.Buffer
    assert linalg.cholesky(S, domain=dom).domain is dom
    for bad in ("text", [[None]], {}):
        with pytest.raises(TypeError, match="numbers"):
            linalg.cholesky(bad)
    with pytest.raises(TypeError, match="Domain"):
        linalg.cholesky(S, domain="test")


def test_wait_lets_a_stream_finish(dom):
    with ad.Stream() as stream:
        product = linalg.matmul(dom.array(S), S, stream=stream)
        np.testing.assert_allclose(linalg.cholesky(product, wait=True).numpy(), linalg.cholesky(S @ S))


def test_a_limit_that_fits_the_result_but_not_the_scratch():
    source = np.eye(100, dtype=np.int32)
    dom = ad.Domain(limit=source.nbytes + 100 * 100 * 8)
    a = dom.array(source)
    with pytest.raises(ad.OutOfMemoryError):
        linalg.cholesky(a)
    assert dom.stats().in_use == a.nbytes
    with a.write():
        pass

import pickle

import numpy as np
import pytest
from support import S

import allocdom as ad
from allocdom import linalg


@pytest.mark.parametrize(
    ("error", "base"),
    [
        (ad.AccessError, BufferError),
        (ad.ForeignDomainError, ad.AccessError),
        (ad.NotHostAccessibleError, ad.AccessError),
        (ad.BusyError, ad.AccessError),
        (ad.MappedError, ad.AccessError),
        (ad.FreedError, ValueError),
        (ad.OutOfMemoryError, MemoryError),
        (ad.NotPositiveDefiniteError, np.linalg.LinAlgError),
        (ad.CudaError, RuntimeError),
        (ad.CudaUnavailableError, RuntimeError),
    ],
)
def test_hierarchy_and_pickling(error, base):
    assert issubclass(error, base) and issubclass(error, ad.AllocdomError)
    loaded = pickle.loads(pickle.dumps(error("text", code=3)))
    assert (type(loaded), str(loaded), loaded.code) == (error, "text", 3)


def test_real_errors_carry_their_facts_through_pickle():
    dom, other = ad.Domain("mine", limit=100), ad.Domain("theirs")
    with pytest.raises(ad.OutOfMemoryError) as caught:
        dom.allocate(101)
    assert caught.value.domain is dom
    loaded = pickle.loads(pickle.dumps(caught.value))
    assert (loaded.requested, loaded.in_use, loaded.limit, loaded.domain) == (101, 0, 100, "mine")

    with pytest.raises(ad.ForeignDomainError, match=r"'a'.*'theirs'.*'mine'.*to\(domain") as caught:
        linalg.cholesky(other.array(S), domain=dom)
    loaded = pickle.loads(pickle.dumps(caught.value))
    assert (loaded.operand, loaded.owner, loaded.domain) == ("a", "theirs", "mine")

    with pytest.raises(ad.NotPositiveDefiniteError) as caught:
        linalg.cholesky([S, -S])
    assert pickle.loads(pickle.dumps(caught.value)).info.tolist() == [0, 1]

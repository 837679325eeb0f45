import numpy as np
import pytest
from support import run_script

import allocdom as ad


def test_new_arrays_belong_to_the_buffers_domain(dom):
    buffer = dom.array([[4.0, 2.0], [2.0, 3.0]])
    xp = buffer.__array_namespace__()
    made = [
        xp.zeros((2, 3), dtype=xp.float32, device=buffer.device),
        xp.full(2, buffer.max()),
        xp.linspace(0, 1, 5),
        xp.arange(3),
        xp.eye(2),
        xp.asarray([1, 2]),
        xp.asarray(1.5),
        xp.asarray(np.ones(2), copy=False),
        xp.from_dlpack(np.ones(2)),
        xp.from_dlpack(ad.Domain().ones(2), copy=True),
        xp.sqrt(buffer[0, 0]),
        xp.concat([buffer, buffer]),
        xp.fft.rfftfreq(4),
        xp.linalg.cholesky(buffer),
    ]
    assert [each.domain for each in made] == [dom] * len(made)
    assert made[-1][0, 1] == 0 and made[0].dtype == xp.float32 and made[1].tolist() == [4, 4]
    assert xp == dom.child().empty(1).__array_namespace__(api_version="2024.12") != np


def test_the_standards_own_rules(dom):
    buffer = dom.array([1.0, 0.0] * 20)
    xp = buffer.__array_namespace__()
    assert xp.asarray(buffer) is buffer and not np.shares_memory(xp.asarray(buffer, copy=True), buffer)
    assert xp.argsort(buffer).tolist() == [*range(1, 40, 2), *range(0, 40, 2)]
    assert xp.unique_values(xp.asarray([5, 1, 9, 1])).tolist() == [1, 5, 9]
    assert xp.finfo(buffer).bits == 64 and xp.isdtype(buffer.dtype, "real floating") and xp.pi == np.pi
    assert xp.__array_namespace_info__().default_device() == buffer.device and not hasattr(xp, "loadtxt")
    with pytest.raises(ValueError, match="without a copy"):
        xp.asarray(buffer, dtype=xp.float32, copy=False)
    with pytest.raises(ValueError, match="device"):
        xp.zeros(1, device="cuda")
    with pytest.raises(TypeError, match="only numbers"):
        xp.asarray(["text"])
    with pytest.raises(ValueError, match="not supported"):
        buffer.__array_namespace__(api_version="1999.12")


def test_creation_obeys_the_limit():
    xp = ad.Domain(limit=1000).empty(1).__array_namespace__()
    with pytest.raises(ad.OutOfMemoryError):
        xp.ones(1000)


def test_scipy_and_scikit_learn_give_buffers_back():
    pytest.importorskip("sklearn")
    code = """
        import sklearn
        from scipy import fft, special, stats
        from sklearn.decomposition import PCA
        from sklearn.linear_model import LogisticRegression, Ridge
        from sklearn.mixture import GaussianMixture
        from sklearn.preprocessing import StandardScaler

        def work(x, y):
            yield from (stats.zscore(x), special.logsumexp(x, axis=0), special.erf(x), fft.rfft(x))
            for solver in ("full", "covariance_eigh"):
                yield PCA(2, svd_solver=solver).fit_transform(x)
            yield Ridge(solver="svd").fit(x, y).predict(x)
            yield LogisticRegression().fit(StandardScaler().fit_transform(x), (y > 5).astype(int)).predict_proba(x)
            yield GaussianMixture(2, init_params="random", random_state=0).fit(x).score_samples(x)

        np.seterr(invalid="ignore")  # The scaler divides 0 by 0 for every namespace but NumPy's.
        sklearn.set_config(array_api_dispatch=True)
        dom, x = ad.Domain(), np.random.default_rng(0).random((80, 5))
        y = x @ np.arange(5.0)
        for ours, theirs in zip(work(dom.array(x), dom.array(y)), work(x, y), strict=True):
            assert ours.domain is dom and np.allclose(ours, theirs, atol=1e-6)
    """
    run_script(code, SCIPY_ARRAY_API="1")

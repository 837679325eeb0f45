import kernel_agreement
import numpy as np
import pytest
from support import assert_close, positive_definite

from allocdom import linalg
from allocdom._gpu.kernels import linear_algebra


class TestLinearAlgebra(kernel_agreement.LinearAlgebra):
    pass


class TestOperations(kernel_agreement.Operations):
    pass


def test_large_matrices_take_turns_in_bounded_scratch(dom, stream, monkeypatch):
    a = positive_definite([7], 80)
    monkeypatch.setattr(linear_algebra, "SCRATCH_BYTES", 3 * a[0].nbytes)
    a[5, 70, 70] = -1
    factors, info = linalg.cholesky_ex(dom.array(a), stream=stream)
    assert info.numpy().tolist() == [0, 0, 0, 0, 0, 71, 0]
    assert_close(factors[6], linalg.cholesky(a[6]))
    assert np.isnan(factors[5].numpy()).all() and dom.stats().peak < 2.5 * a.nbytes


def test_orders_past_the_kernels_are_refused(dom, stream):
    with pytest.raises(NotImplementedError, match=r"OpenCL has no eigh for float64 \(40, 40\)"):
        linalg.eigh(dom.ones((40, 40)), stream=stream)

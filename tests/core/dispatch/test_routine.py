"""What the seam gives every routine."""

import numpy as np
import pytest
from support import assert_close, positive_definite, run_script, unsanitized

import allocdom as ad
from allocdom import linalg


@unsanitized
@pytest.mark.parametrize("call", ["solve(a, a[..., :1])", "eigvalsh(a)", "matmul(a[..., :1, :], a)"])
@pytest.mark.parametrize("n", [8, 80])
def test_ctrl_c_ends_a_long_batch_and_nothing_stays_held(call, n):
    """The batch shares one matrix, so it can be long without being large."""
    assert (
        run_script(f"""
        import signal
        dom = ad.Domain()
        one = dom.array(np.eye({n}, dtype="f") + 1)
        a = one.as_strided((10**9 // {n}, {n}, {n}), (0, *one.strides))
        eval("ad.linalg.{call}", dict(ad=ad, a=a[:50]))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            ad.linalg.{call}
        except KeyboardInterrupt:
            print(one.busy, dom.stats().live_allocations)
            one.fill(0)
    """)
        == "False 1"
    )


def test_staging_does_not_grow_with_the_batch():
    dom = ad.Domain()
    a = dom.array(np.tile(np.eye(4, dtype="i4"), (200_000, 1, 1)))
    dom.reset_peak()
    determinants = linalg.det(a)
    assert np.all(determinants.numpy() == 1)
    assert dom.stats().peak - a.nbytes - determinants.nbytes <= 2 << 20


def test_several_outputs_may_be_given_and_may_overlap_the_input(dom):
    a = positive_definite((30,), 4)
    expected, given = linalg.lu_factor(a), dom.array(a)
    outputs = (given[::-1], dom.empty((30, 4), np.int64))
    assert all(ours is theirs for ours, theirs in zip(linalg.lu_factor(given, out=outputs), outputs, strict=True))
    assert_close(outputs[0], expected[0])
    assert outputs[1].tolist() == expected[1].tolist()
    with pytest.raises(ValueError, match="gives 2 results"):
        linalg.lu_factor(a, out=given)


def test_results_from_shared_memory_are_host_buffers(dom):
    shared = dom.array(np.eye(3), kind="shared")
    results = (shared * 2, shared @ shared, linalg.inv(shared), *linalg.eigh(shared), linalg.schur(shared)[0])
    assert {result.kind for result in results} == {"host"}


@pytest.mark.parametrize("n", [12, 100_000])
def test_an_overlap_with_unequal_steps_reads_before_it_writes(dom, n):
    for target, source in [
        (np.s_[::2], np.s_[: n // 2]),
        (np.s_[: n // 2], np.s_[::2]),
        (np.s_[::-2], np.s_[n // 2 :]),
    ]:
        expected = np.arange(float(n))
        b = dom.array(expected)
        expected[target] = expected[source].copy()
        b[target] = b[source]
        assert_close(b, expected, 0)

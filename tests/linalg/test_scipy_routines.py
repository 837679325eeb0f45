"""Our rules hold where SciPy does the arithmetic."""

import gc
import pickle

import numpy as np
import pytest
import scipy.linalg
from linalg_calls import CALLS, Inputs
from linalg_comparison import leaves, map_arrays
from support import assert_close, positive_definite, run_script

import allocdom as ad
from allocdom import linalg


def test_integers_in_fortran_order_do_not_crash():
    script = "print(ad.linalg.inv((np.ones((65, 65), int) - 2 * np.eye(65, dtype=int)).T)[0, 0].round(5))"
    assert run_script(script) == "-0.49206"


def test_the_other_byte_order():
    swapped = np.array([[2, 1], [1, 3]], ">f8")
    assert linalg.det(swapped) == pytest.approx(5) == ad.guarded(scipy.linalg.det)(swapped)


@pytest.mark.parametrize("name", ["lu_factor", "lu", "qr", "rq", "schur", "hessenberg", "eigh", "eig", "svd", "det"])
def test_an_export_is_never_overwritten(dom, name):
    values = positive_definite((), 70)
    buffer = dom.array(values, order="F")
    getattr(linalg, name)(np.asarray(buffer), overwrite_a=True)
    np.testing.assert_array_equal(buffer.numpy(), values)


def test_an_operand_that_a_batch_shares_is_not_overwritten():
    bands, b = Inputs(float, 5, (3,)).band(2), np.ones(5)
    assert_close(linalg.solveh_banded(bands, b.copy(), overwrite_b=True), scipy.linalg.solveh_banded(bands, b))


@pytest.mark.parametrize("n", [3, 65])
def test_a_singular_matrix_raises_our_error(n):
    with pytest.raises(ad.SingularMatrixError) as caught:
        linalg.inv(np.ones((n, n)))
    assert caught.value.info > 0


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda bands: linalg.cholesky_banded(bands), ad.NotPositiveDefiniteError),
        (lambda bands: linalg.solveh_banded(bands, np.ones(4)), ad.NotPositiveDefiniteError),
        (lambda bands: linalg.solve_banded((0, 1), bands, np.ones(4)), ad.SingularMatrixError),
        (lambda bands: linalg.eigh(np.eye(4), bands[:, 1:] * np.eye(4)), ad.NotPositiveDefiniteError),
    ],
)
def test_errors_tell_which_matrix_failed(dom, call, error):
    bands = Inputs(float, 4, (3,)).band(2)
    bands[1] = 0
    for given in bands, dom.array(bands):
        with pytest.raises(error, match="matrix 1") as caught:
            call(given)
        assert (caught.value.info != 0).tolist() == [False, True, False]


def test_ours_can_be_put_in_the_place_of_scipys():
    script = """
    import scipy.linalg
    scipy.linalg.solve = ad.linalg.solve
    scipy.linalg.schur = lambda a: ad.linalg.schur(a)
    print(scipy.linalg.solve(np.eye(65), np.ones(65)).sum(), scipy.linalg.schur(np.eye(3))[0].sum())
    """
    assert run_script(script) == "65.0 3.0"


def test_a_queued_subset_of_eigenpairs(dom, manual):
    a = positive_definite((), 6)
    values, vectors = linalg.eigh(dom.array(a), subset_by_index=[0, 3], stream=manual)
    assert (values.shape, vectors.shape) == ((4,), (6, 4))
    manual.synchronize()
    assert_close(values, scipy.linalg.eigvalsh(a)[:4])


def test_a_queued_call_whose_result_depends_on_the_values_needs_out(dom, manual):
    with pytest.raises(TypeError, match="pass out="):
        linalg.sqrtm(dom.array(np.eye(2)), stream=manual)
    root = linalg.sqrtm(dom.array(4 * np.eye(2)), out=dom.empty((2, 2)), stream=manual)
    manual.synchronize()
    assert root[1, 1] == 2


@pytest.mark.parametrize(
    ("name", "batch"),
    [(name, ()) for name in dir(linalg) if name in CALLS and name != "expm_cond"]
    + [(name, (30,)) for name in ("schur", "hessenberg", "rq", "eig", "lu", "solve_banded")],
)
def test_a_refusal_at_any_point_leaves_nothing_charged(name, batch):
    (args, kwargs), function = CALLS[name][0](Inputs(float, 8, batch)), getattr(linalg, name)
    unlimited = ad.Domain()
    expected = function(*args, **kwargs, domain=unlimited)
    peak = unlimited.stats().peak
    gc.disable()
    try:
        for limit in range(0, peak, max(peak // 24, 1)):
            dom = ad.Domain(limit=limit)
            try:
                results = function(*map_arrays(np.copy, args), **kwargs, domain=dom)
            except ad.OutOfMemoryError:
                assert dom.stats().in_use == 0
            else:  # Some routines can make do with less.
                assert len(leaves(results)) == len(leaves(expected))
    finally:
        gc.enable()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_norm_of_a_vector_keeps_its_range(scale):
    assert linalg.norm(np.array([3, 4.0]) * scale) == pytest.approx(5 * scale, abs=0)


def test_values_that_are_not_finite_are_refused():
    for n in 2, 40:
        with pytest.raises(ValueError, match="infs or NaNs"):
            linalg.schur(np.full((n, n), np.nan))


def test_routines_pickle_by_name():
    assert pickle.loads(pickle.dumps(linalg.schur)) is linalg.schur

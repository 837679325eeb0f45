import pickle
import threading
import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import inv as imported_earlier
from support import DTYPES, LAYOUTS, assert_close, positive_definite, random_array, run_python

import allocdom as ad
from benchmarks.small_matrix_programs import PROGRAMS


def outcome(call):
    """The results or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results = call()
        except Exception as error:
            results = (type(error), str(error))
    return results, [(each.category, str(each.message)) for each in caught]


def assert_alike(ours, stock):
    assert type(ours) is type(stock)
    if isinstance(stock, tuple | list):
        for pair in zip(ours, stock, strict=True):
            assert_alike(*pair)
    elif isinstance(stock, np.ndarray | np.inexact) and stock.dtype.kind in "fc":
        np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(stock))
        assert_close(*(np.nan_to_num(each, posinf=1, neginf=-1) for each in (ours, stock)), 3000)
    else:
        assert np.array_equal(ours, stock)


def compare(call):
    """Returns how many calls were served."""
    stock = outcome(call)
    with ad.accelerate() as block:
        assert_alike(outcome(call), stock)
    return sum(counts.served for counts in block.stats().calls.values())


def up_to_sign(results):
    return type(results), [(each.dtype, np.abs(each)) for each in results]


NUMPY_CALLS = {
    "matmul": lambda a, b: (a @ b, b.mT @ a, a @ b[0, :, 0], b[0, :, 0] @ a, a[0] @ b, a[:, None] @ b[:20]),
    "matvec": lambda a, b: (np.matvec(a, b[..., 0]), np.vecmat(b[..., 0], a), np.vecdot(a, a)),
    "cholesky": lambda a, b: (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)),
    "solve": lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a, b[0, :, 0]), np.linalg.solve(a[0], b[0])),
    "inv": lambda a, b: (imported_earlier(a), np.linalg.inv(a[0]), np.linalg.matrix_power(a, -2)),
    "det": lambda a, b: (np.linalg.det(a), np.linalg.det(a[0]), np.linalg.slogdet(-a)),
    "eigh": lambda a, b: (up_to_sign(np.linalg.eigh(np.tril(a))), np.linalg.eigvalsh(np.triu(a), "U")),
    "svd": lambda a, b: (up_to_sign(np.linalg.svd(b, False)), np.linalg.svd(b).U.shape, np.linalg.svdvals(b.mT)),
    "qr": lambda a, b: [np.linalg.qr(x, mode) for x in (b, b.mT, b[0]) for mode in ("reduced", "complete", "raw")],
    "pinv": lambda a, b: (np.linalg.pinv(b), np.linalg.matrix_rank(b), np.linalg.cond(a)),
}


@pytest.mark.parametrize("name", NUMPY_CALLS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 5, 11])
def test_numpy_gives_the_same_results(name, dtype, n):
    a, b = positive_definite((37,), n, dtype), random_array((37, n, 3), dtype, 1)
    a += np.diag(4 * np.arange(n)).astype(dtype)  # Eigenvectors are well defined only if their values are apart.
    for layout in LAYOUTS.values():
        assert compare(lambda layout=layout: NUMPY_CALLS[name](layout(a), layout(b))) > 0


FAULTS = {"nan": np.diag([1, np.nan, 1]), "inf": np.diag([1, np.inf, 1]), "zero": 0, "rank one": 1}
# Singular matrices are no fault to the decompositions, and LAPACK's SVD may never return from an infinity.
FAULTY_CALLS = [(name, fault) for name in NUMPY_CALLS for fault in FAULTS if name not in ("eigh", "svd", "pinv")]
FAULTY_CALLS.remove(("qr", "rank one"))  # Rounding decides the later columns of Q.


@pytest.mark.parametrize(("name", "fault"), [*FAULTY_CALLS, ("eigh", "nan"), ("svd", "nan"), ("pinv", "nan")])
@pytest.mark.parametrize("count", [1, 30])
def test_numpys_errors_warnings_and_nan_stay(name, fault, count):
    a = positive_definite((count,), 3) + np.diag([0, 4, 8])
    a[-1] = FAULTS[fault]
    compare(lambda: NUMPY_CALLS[name](a, a))


@pytest.mark.parametrize("name", ["cholesky", "solve", "inv", "det", "qr"])
@pytest.mark.parametrize("dtype", "dD")
def test_only_the_matrices_with_missing_data_are_numpys(name, dtype):
    a = positive_definite((60,), 3, dtype)
    b = a[:, ::-1].copy()
    a[[0, 20, 21, 24], 2, 1], b[[40, 59], 0, 2] = np.nan, np.inf
    compare(lambda: NUMPY_CALLS[name](a, b))
    with ad.accelerate(), np.errstate(invalid="ignore"):
        assert np.array_equal(np.linalg.det(a)[1:20], np.linalg.det(a[1:20]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_products_of_what_is_not_finite_are_numpys(dtype, value):
    a, b = random_array((50, 3, 3), dtype), random_array((50, 3, 3), dtype, 1)
    a[3, 0, 0] = value
    compare(lambda: (a @ b, b @ a, a @ b[0], np.concatenate([a, a]).reshape(-1, 3) @ b[0], np.matvec(a, b[:, 0])))


@pytest.mark.parametrize("fault", [1, 0, np.nan, 1e200])
@pytest.mark.parametrize("count", [40, 4000])
def test_a_batch_that_numpy_cuts_into_like_calls(fault, count):
    a = positive_definite((5, count + 1), 3)[:, 1:]
    a[3, 7] *= fault
    for call in (lambda: a @ a[0], lambda: np.linalg.det(a), lambda: np.linalg.solve(a, a[0])):
        assert compare(call) >= 4


def test_lstsq_is_served_unless_its_rank_is_in_doubt():
    a, b = random_array((12, 3)), random_array((12, 2), seed=1)
    for rhs in (b, b[:, 0]):
        assert compare(lambda rhs=rhs: (np.linalg.lstsq(a, rhs), np.linalg.lstsq(a[::-2], rhs[::2], -1))) == 2
    assert compare(lambda: np.polyfit(a[:, 0], b, 2, full=True)) == 1
    dependent = np.column_stack([a, a[:, 0] + a[:, 1]])
    for call in [(dependent, b), (a, b, 0.9), (a, b, 2), (a.T, b[:3]), (a, b * np.nan)]:
        assert compare(lambda call=call: np.linalg.lstsq(*call)) == 0


@pytest.mark.parametrize("dtype", "dD")
def test_exact_zeros_and_the_errors_that_they_cause_are_the_librarys(dtype):
    x, y = np.random.default_rng(0).integers(-4, 5, (2, 60, 3, 2)).astype(dtype)
    singular, semidefinite = x @ y.mT, x @ x.mT
    compare(lambda: (np.linalg.det(singular) == 0, np.linalg.slogdet(singular).sign == 0))
    for a in semidefinite:
        compare(lambda a=a: np.linalg.cholesky(np.stack([np.eye(3), a])))
        compare(lambda a=a: scipy.linalg.cholesky(a))
        compare(lambda a=a: scipy.linalg.cho_factor(np.array([[np.eye(3), a]], dtype))[1])


def test_a_matrix_that_is_singular_to_working_precision_is_numpys():
    a = np.tile(np.eye(3), (30, 1, 1))
    a[7] = np.arange(1, 10).reshape(3, 3) / 10
    assert compare(lambda: np.linalg.inv(a)) == 1


@pytest.mark.parametrize("count", [30, 300_000])
@pytest.mark.parametrize("setting", ["warn", "raise"])
def test_overflow_is_reported_from_any_thread_and_only_if_real(count, setting):
    a = np.ones((count, 3, 3))
    with np.errstate(all=setting):
        assert compare(lambda: (a @ a, np.linalg.det(a + np.eye(3)))) == 2
        a[-1] = 1e200 * np.eye(3)
        for call in (lambda: a @ a, lambda: np.linalg.det(a)):
            assert "overflow" in str(outcome(call))
            assert compare(call) == 0


def test_an_output_may_overlap_an_input():
    def in_place():
        a = positive_definite((50,), 4)
        a @= a[::-1]
        return np.linalg._umath_linalg.inv(a, out=a)

    compare(in_place)


SCIPY_CALLS = {
    "cholesky": lambda la, a, b: la.cholesky(a, lower=True, check_finite=False),
    "cho_solve": lambda la, a, b: (la.cho_solve(la.cho_factor(a), b), la.cho_factor(a=a, lower=True)[1]),
    "solve_triangular": lambda la, a, b: la.solve_triangular(a, b, "T", overwrite_b=False),
    "solve": lambda la, a, b: (la.solve(a, b), la.solve(a, b, assume_a="pos"), la.inv(a), la.det(a).astype(a.dtype)),
    "lu_solve": lambda la, a, b: (la.lu_factor(a), la.lu_solve(la.lu_factor(a), b)),
    "qr": lambda la, a, b: (la.qr(b), la.qr(b, mode="economic"), la.qr(b, mode="r")),
    "eigh": lambda la, a, b: (up_to_sign(la.eigh(a)), la.eigvalsh(a, subset_by_index=[0, 1])),
    "svd": lambda la, a, b: (up_to_sign(la.svd(b, False)), la.svdvals(b), la.pinv(b), la.polar(b), la.lstsq(b, a)),
    "lstsq": lambda la, a, b: la.lstsq(b, np.arange(4, dtype=b.dtype)),
    "expm": lambda la, a, b: la.expm(-a / 8),
}


@pytest.mark.parametrize("name", SCIPY_CALLS)
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("batch", [(), (9,)])
def test_scipy_gives_the_same_results(name, dtype, batch):
    a, b = (
        positive_definite(batch, 4, dtype) + np.diag([0, 4, 8, 12]).astype(dtype),
        random_array((*batch, 4, 2), dtype),
    )
    assert compare(lambda: SCIPY_CALLS[name](scipy.linalg, a, b)) > 0


@pytest.mark.parametrize("name", ["cholesky", "cho_solve", "solve_triangular", "solve", "lu_solve"])
@pytest.mark.parametrize("diagonal", [0, np.nan, 1e-30])
def test_scipys_errors_and_warnings_stay(name, diagonal):
    compare(lambda: SCIPY_CALLS[name](scipy.linalg, np.diag([1, diagonal, 1.0]), np.ones((3, 2))))


def test_what_overflows_is_scipys():
    a = 1e160 * random_array((9, 3, 3))
    assert compare(lambda: (scipy.linalg.expm(a), scipy.linalg.lstsq(a[..., :2], a[::-1]))) == 0


def test_stand_ins_look_like_scipys_functions_and_end_with_the_block():
    original = scipy.linalg.solve
    with ad.accelerate() as block:
        kept = scipy.linalg.solve
        assert (kept.__name__, kept.__doc__) == (original.__name__, original.__doc__)
        pickled = pickle.dumps(kept)
        with pytest.raises(TypeError, match="domain"):
            kept(np.eye(2), np.ones(2), domain=ad.Domain())
    kept(np.eye(2), np.ones(2))
    assert scipy.linalg.solve is pickle.loads(pickled) is original
    assert block.stats().calls == {"scipy.linalg.solve": (0, 1)}


def test_blocks_nest_overlap_and_end_in_any_order():
    a = random_array((100, 5, 5))
    stock = np.linalg.inv(a)
    first, second = ad.accelerate().install(), ad.accelerate()
    thread = threading.Thread(target=second.install)
    thread.start(), thread.join()
    with first:
        ours = np.linalg.inv(a)
    first.uninstall()
    assert np.array_equal(np.linalg.inv(a), ours)
    second.uninstall()
    assert np.array_equal(np.linalg.inv(a), stock)
    assert not np.array_equal(ours, stock)
    assert [block.stats().calls["numpy.linalg.inv"].served for block in (first, second)] == [1, 2]
    with pytest.raises(RuntimeError, match="not open"):
        first.uninstall()


def test_blocks_may_open_and_close_while_other_threads_compute():
    a, stop, wrong = positive_definite((500,), 4), threading.Event(), []
    expected = np.linalg.inv(a) @ a

    def work():
        while not stop.is_set():
            wrong.extend([] if np.allclose(np.linalg.inv(a) @ a, expected) else [1])

    threads = [threading.Thread(target=work) for _ in range(2)]
    [thread.start() for thread in threads]
    for _ in range(100):
        with ad.accelerate():
            np.linalg.det(a)
    stop.set()
    [thread.join() for thread in threads]
    assert not wrong


def test_a_gufunc_that_is_not_as_expected_is_left_alone():
    script = """
import numpy as np, allocdom as ad
np.linalg._umath_linalg.cholesky_up = np.linalg._umath_linalg.det
with ad.accelerate() as block:
    np.linalg.inv(np.eye(2))
print(block.stats())
"""
    output = run_python("-c", script).stdout
    assert "numpy.linalg.inv: 1 served" in output
    assert "numpy.linalg.cholesky: left alone, as NumPy has no gufunc with the signature (m,m)->(m,m)" in output


@pytest.mark.parametrize("uses_scipy", [False, True])
def test_run_accelerates_without_importing_scipy(tmp_path, uses_scipy):
    (tmp_path / "program.py").write_text(f"""
import sys, numpy as np
for n in (3, 100):
    np.linalg.solve(np.eye(n), np.ones(n))
assert "scipy" not in sys.modules
if {uses_scipy}:
    from scipy.linalg import cholesky
    cholesky(np.eye(3))
""")
    printed = run_python("-m", "allocdom", "run", "--accelerate", str(tmp_path / "program.py")).stderr
    assert "numpy.linalg.solve: 1 served, 1 passed on" in printed
    assert ("scipy.linalg.cholesky: 1 served" in printed) == uses_scipy


@pytest.mark.parametrize("program", PROGRAMS)
def test_whole_programs_give_the_same_results(program):
    step = program(np.random.default_rng(0), 50)
    stock = step()
    with ad.accelerate() as block:
        ours = step()
    assert any(counts.served for counts in block.stats().calls.values())
    for pair in zip(ours, stock, strict=True):
        np.testing.assert_allclose(*pair, rtol=0, atol=np.finfo(pair[1].dtype).eps ** 0.5 * np.abs(pair[1]).max())


def test_a_forked_child_goes_on_accelerating():
    script = """
import os, numpy as np, allocdom as ad
a = np.random.default_rng(0).normal(size=(20_000, 3, 3))
with ad.accelerate() as block:
    expected = np.linalg.inv(a) @ a
    if (child := os.fork()) == 0:
        same = np.array_equal(np.linalg.inv(a) @ a, expected)
        os._exit(block.stats().calls["numpy.matmul"].served if same else 99)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_python("-c", script).stdout.strip() == "2"
